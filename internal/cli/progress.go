package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/term"
)

// EraseLine takes a terminal's cursor to the start of its line, and clears that line.
const EraseLine = "\r\x1b[K"

// ProgressLine shows progress: on a terminal as one line that is redrawn, and
// elsewhere as one plain line after another. It is safe for concurrent use.
type ProgressLine struct {
	// AsJSON makes each line a JSON object, which ParseProgress reads. The plugin
	// asks for that, to tell progress from an error on the same stream.
	AsJSON bool

	out      io.Writer
	terminal *os.File

	mu    sync.Mutex
	drawn bool
}

// NewProgressLine returns one that writes to out, which is usually standard error.
func NewProgressLine(out io.Writer) *ProgressLine {
	p := &ProgressLine{out: out}
	if file, ok := out.(*os.File); ok && IsTerminal(file) && os.Getenv("TERM") != "dumb" {
		p.terminal = file
	}
	return p
}

// IsTerminal reports whether file is a terminal.
func IsTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// Redraws reports whether each line replaces the one before it.
func (p *ProgressLine) Redraws() bool { return p.terminal != nil }

// Draw shows a line, which must be printable.
func (p *ProgressLine) Draw(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.AsJSON {
		_ = json.NewEncoder(p.out).Encode(progressJSON{line})
		return
	}
	if p.terminal == nil {
		_, _ = fmt.Fprintln(p.out, line)
		return
	}
	// A line that wraps could not be erased. Two columns are kept for "^C".
	if width, _, err := term.GetSize(int(p.terminal.Fd())); err == nil && width > 3 {
		line = fmt.Sprintf("%.*s", width-3, line)
	}
	_, _ = io.WriteString(p.out, EraseLine+line)
	p.drawn = true
}

// Clear takes the line off the terminal.
func (p *ProgressLine) Clear() { p.ClearFor(func() {}) }

// ClearFor takes the line off the terminal, and keeps it off while write prints something else.
func (p *ProgressLine) ClearFor(write func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		_, _ = io.WriteString(p.out, EraseLine)
		p.drawn = false
	}
	write()
}

type progressJSON struct {
	Progress string `json:"progress"`
}

// ParseProgress returns the text of a line that was drawn under AsJSON, and false for any other line.
func ParseProgress(line []byte) (string, bool) {
	var parsed progressJSON
	if json.Unmarshal(line, &parsed) != nil {
		return "", false
	}
	return parsed.Progress, parsed.Progress != ""
}
