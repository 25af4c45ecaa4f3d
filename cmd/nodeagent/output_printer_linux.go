package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

type attrsJSON struct {
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Mode string `json:"mode"`
}

func toAttrsJSON(a perms.Attrs) attrsJSON { return attrsJSON{a.UID, a.GID, a.Mode.String()} }

type changeJSON struct {
	Path       string    `json:"path"`
	Before     attrsJSON `json:"before"`
	After      attrsJSON `json:"after"`
	DefaultACL string    `json:"defaultACL,omitempty"`
}

// printer writes the changes of a dry run as they come, so that memory does
// not grow with them, and then the summary.
type printer struct {
	format outputFormat
	view   *progressView
	// undoing says that the changes are being taken back.
	undoing bool

	mu     sync.Mutex
	out    *bufio.Writer
	listed bool
	ended  bool
}

func newPrinter(out io.Writer, format outputFormat, view *progressView, undoing bool) *printer {
	return &printer{out: bufio.NewWriter(out), format: format, view: view, undoing: undoing}
}

func (p *printer) list(changes ...perms.Change) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return nil
	}
	p.view.aside(func() {
		for _, change := range changes {
			p.listOne(change)
			p.listed = true
		}
		err = p.flush()
	})
	return err
}

// listOne leaves errors in the buffered writer, for flush.
func (p *printer) listOne(c perms.Change) {
	if p.format == outputText {
		note := ""
		if verb := p.aclVerb(c); verb != "" {
			note = " (default ACL " + verb + ")"
		}
		_, _ = fmt.Fprintf(p.out, "%s -> %s  %q%s\n", c.Before, c.After, c.Path, note)
		return
	}
	item := changeJSON{Path: c.Path, Before: toAttrsJSON(c.Before), After: toAttrsJSON(c.After), DefaultACL: p.aclVerb(c)}
	lead := ","
	if !p.listed {
		lead = "{\n  \"changes\": ["
	}
	line, _ := json.Marshal(item) // Strings and numbers cannot fail.
	_, _ = fmt.Fprintf(p.out, "%s\n    %s", lead, text.PrintableJSON(line))
}

// aclVerb says what becomes of a default ACL, if anything.
func (p *printer) aclVerb(c perms.Change) string {
	switch {
	case !c.AddedACL && c.RemovedACL == 0:
		return ""
	case c.AddedACL == p.undoing:
		return "removed"
	}
	return "added"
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
	if p.format == outputText {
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
