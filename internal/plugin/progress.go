package plugin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

const (
	// A wait is polled often while a quick end is likely, and then less so.
	minPollInterval = 100 * time.Millisecond
	maxPollInterval = time.Second
)

// progress tells the user what is going on: on a terminal in one line that is
// redrawn, and elsewhere in a plain line for each change.
type progress struct {
	*cli.ProgressLine
	out   io.Writer
	began time.Time

	mu    sync.Mutex
	shown string
}

func newProgress(out io.Writer) *progress {
	return &progress{ProgressLine: cli.NewProgressLine(out), out: out, began: time.Now()}
}

// show says what the command is waiting for.
func (p *progress) show(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Redraws() {
		p.Draw(fmt.Sprintf("%s  %s", time.Since(p.began).Truncate(time.Second), text.Printable(line)))
	} else if line != p.shown {
		p.Draw(text.Printable(line))
	}
	p.shown = line
}

// say prints a line that stays.
func (p *progress) say(format string, args ...any) {
	p.Clear()
	_, _ = fmt.Fprintln(p.out, text.Printable(fmt.Sprintf(format, args...)))
}

// HandleWarningHeaderWithContext shows the API server's warnings as kubectl does.
func (p *progress) HandleWarningHeaderWithContext(_ context.Context, _ int, _, message string) {
	p.say("Warning: %s", message)
}

// await calls check until that fails or returns no text, and meanwhile shows its text.
// If ctx ends first, the error is its cause.
func (p *progress) await(ctx context.Context, check func() (waitingFor string, err error)) error {
	for pause := minPollInterval; ; pause = min(pause*5/4, maxPollInterval) {
		waitingFor, err := check()
		if err != nil && ctx.Err() != nil {
			return whyEnded(ctx)
		} else if err != nil || waitingFor == "" {
			return err
		}
		p.show(waitingFor)
		select {
		case <-ctx.Done():
			return whyEnded(ctx)
		case <-time.After(pause):
		}
	}
}

// withTimeout ends ctx with an error that names the flag.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("gave up after %s (--timeout)", timeout))
}

func whyEnded(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return errInterrupted
	}
	return context.Cause(ctx)
}

// askYes reports whether the user answers a question with yes before ctx ends.
func (p *progress) askYes(ctx context.Context, stdin io.Reader, question string) bool {
	_, _ = io.WriteString(p.out, question+" [y/N] ")
	answer := make(chan string, 1)
	go func() { // Ctrl-C does not end a read of the terminal.
		line, _ := bufio.NewReader(stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		return word == "y" || word == "yes"
	case <-ctx.Done():
		p.say("")
		return false
	}
}
