package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// printer writes the changes of a dry run as they come, so that memory does
// not grow with them, and then the summary.
type printer struct {
	format cli.Format
	view   *cli.ProgressLine
	// convert is control.NewChange or, for an undo, control.NewRestore.
	convert func(perms.Change) control.Change

	mu     sync.Mutex
	out    *bufio.Writer
	listed bool
	ended  bool
}

func newPrinter(out io.Writer, format cli.Format, view *cli.ProgressLine, convert func(perms.Change) control.Change) *printer {
	return &printer{out: bufio.NewWriter(out), format: format, view: view, convert: convert}
}

func (p *printer) list(changes ...perms.Change) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return nil
	}
	p.view.ClearFor(func() {
		for _, change := range changes {
			p.listOne(p.convert(change))
			p.listed = true
		}
		err = p.flush()
	})
	return err
}

// listOne leaves errors in the buffered writer, for flush.
func (p *printer) listOne(c control.Change) {
	if p.format == cli.Text {
		_, _ = fmt.Fprintf(p.out, "%s -> %s  %q%s\n", c.Before, c.After, c.Path, c.ACLNote())
		return
	}
	lead := ","
	if !p.listed {
		lead = "{\n  \"changes\": ["
	}
	line, _ := json.Marshal(c) // Strings and numbers cannot fail.
	_, _ = fmt.Fprintf(p.out, "%s\n    %s", lead, text.PrintableJSON(line))
}

func (p *printer) flush() error {
	if err := p.out.Flush(); err != nil {
		return fmt.Errorf("writing the output: %w", err)
	}
	return nil
}

// end prints the summary. In JSON that is an object, and the changes that
// were listed become its first field.
func (p *printer) end(summary fmt.Stringer) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = true
	if p.format == cli.Text {
		if p.listed {
			_ = p.out.WriteByte('\n')
		}
		_, _ = p.out.WriteString(summary.String())
		return p.flush()
	}
	var object bytes.Buffer
	if err := writeJSON(&object, summary); err != nil {
		return err
	}
	if p.listed {
		_, _ = p.out.WriteString("\n  ],")
		object.Next(len("{"))
	}
	_, _ = object.WriteTo(p.out)
	return p.flush()
}
