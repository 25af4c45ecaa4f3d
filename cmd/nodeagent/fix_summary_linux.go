package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// fixOutcome is how a fix ended.
type fixOutcome string

const (
	fixDone        fixOutcome = "done"
	fixPartial     fixOutcome = "partial"
	fixDeclined    fixOutcome = "declined"
	fixRefused     fixOutcome = "refused"
	fixInterrupted fixOutcome = "interrupted"
	fixFailed      fixOutcome = "failed"
)

// fixSummary is what fix prints, in either format.
type fixSummary struct {
	Path string `json:"path"`
	// Group is absent if there was only an owner to give.
	Group   *uint32    `json:"group,omitempty"`
	Owner   *uint32    `json:"owner,omitempty"`
	Rule    perms.Rule `json:"rule"`
	DryRun  bool       `json:"dryRun"`
	Outcome fixOutcome `json:"outcome"`
	Error   string     `json:"error,omitempty"`
	Seconds float64    `json:"seconds"`

	Before *control.Attrs `json:"before,omitempty"`
	After  *control.Attrs `json:"after,omitempty"`

	Changed      int64 `json:"changed"`
	AlreadyRight int64 `json:"alreadyRight"`
	Left         int64 `json:"left"`
	Failed       int64 `json:"failed"`

	LeftBy         map[perms.Cause]int64    `json:"leftBy,omitempty"`
	Examples       map[perms.Cause][]string `json:"examples,omitempty"`
	Failures       []string                 `json:"failures,omitempty"`
	ACLUnsupported bool                     `json:"aclUnsupported,omitempty"`
	Undo           string                   `json:"undo,omitempty"`

	// began says that there is more to tell than an error.
	began bool
	top   string
}

// summarize falls back on the live counts for a pass that never returned.
func (c *fixCall) summarize(result *perms.Result, counts perms.Counts, err error, stopped bool, took time.Duration) fixSummary {
	s := fixSummary{Path: c.path, Rule: c.target.Rule, DryRun: c.dryRun, Seconds: took.Seconds()}
	if !c.target.KeepGroup {
		s.Group = &c.target.Group
	}
	if c.target.Owner != nil {
		s.Owner = &c.target.Owner.UID
	}
	if result != nil {
		counts = result.Counts
		s.LeftBy, s.Examples, s.ACLUnsupported = result.LeftBy, result.Examples, result.ACLUnsupported
		for _, failure := range result.Failures {
			s.Failures = append(s.Failures, failure.Error())
		}
	}
	if result != nil && result.Before.IsDir && result.After.IsDir {
		s.Before, s.After = new(control.NewAttrs(result.Before.Attrs)), new(control.NewAttrs(result.After.Attrs))
		s.top = result.Before.String()
		if result.After.Attrs != result.Before.Attrs {
			s.top += " -> " + result.After.String()
		}
	}
	topChanged := result != nil && result.After.Attrs != result.Before.Attrs
	s.began = counts.Entries() > 0 || topChanged
	s.Changed, s.AlreadyRight, s.Left, s.Failed = counts.Changed, counts.AlreadyRight, counts.Left, counts.Failed
	if c.journal != "" && !c.dryRun && s.began {
		s.Undo = fmt.Sprintf("nodeagent undo %s --journal %s", shellWord(c.path), shellWord(c.journal))
		if c.target.ActAsOwner {
			s.Undo += " --act-as-owner"
		}
	}
	s.Outcome, s.Error = judgeFix(err, stopped, counts.Failed)
	return s
}

func judgeFix(err error, stopped bool, failed int64) (fixOutcome, string) {
	_, declined := errors.AsType[declinedError](err)
	switch {
	case err == nil && failed == 0:
		return fixDone, ""
	case err == nil:
		return fixPartial, plural(failed, "entry", "entries") + " could not be read or changed"
	case declined:
		return fixDeclined, err.Error()
	case stopped:
		return fixInterrupted, interruption(err)
	case errors.Is(err, perms.ErrIgnored):
		return fixRefused, err.Error() + "; set the owner, group and mode in its mount options instead"
	case !errors.Is(err, perms.ErrRefused):
		return fixFailed, err.Error()
	case errors.Is(err, syscall.EROFS):
		return fixRefused, err.Error() + "; mount it read-write"
	case os.Geteuid() != 0:
		return fixRefused, err.Error() + "; only root, or an owner who is in the group, may change an entry"
	}
	return fixRefused, err.Error() + "; if the server squashes root, --act-as-owner changes users' entries, and root's own take no_root_squash or a run on the server"
}

// interruption returns the error message of a fix or an undo that a signal has stopped.
func interruption(err error) string {
	const again = "the same command finishes the work"
	if errors.Is(err, errNoAnswer) {
		return "interrupted while the storage does not answer, which may keep this process from ending until it does; " + again
	}
	return "interrupted; " + again
}

func fixVerb(dryRun bool) string {
	if dryRun {
		return "to change"
	}
	return "changed"
}

func (s fixSummary) headline() string {
	doing, did := "giving", "Gave"
	var whom string
	switch {
	case s.Owner == nil:
		doing, did, whom = "sharing", "Shared", fmt.Sprintf("with group %d", *s.Group)
	case s.Group == nil:
		whom = fmt.Sprintf("to user %d", *s.Owner)
	default:
		whom = fmt.Sprintf("to user %d and group %d", *s.Owner, *s.Group)
	}
	verb := "Stopped " + doing
	switch {
	case s.DryRun:
		verb = "Dry run of " + doing
	case s.Outcome == fixDone:
		verb = did
	case s.Outcome == fixPartial:
		verb = "Partly " + strings.ToLower(did)
	}
	return fmt.Sprintf("%s %s %s (rule %s, %s)", verb, text.Quote(s.Path), whom, s.Rule, brief(s.Seconds))
}

func (s fixSummary) String() string {
	var t summaryTable
	t.WriteString(s.headline() + "\n")
	if s.top != "" {
		fmt.Fprintf(&t, "  top: %s\n", s.top)
	}
	t.row(fixVerb(s.DryRun), s.Changed)
	t.row("already right", s.AlreadyRight)
	addLeft(&t, s.Left, s.LeftBy, s.Examples)
	t.failures(s.Failed, s.Failures)
	if s.LeftBy[perms.CauseClosed]+s.LeftBy[perms.CauseOtherGroup] > 0 && s.Group != nil {
		t.WriteString("--regroup also takes what is closed or another group's. The group can then read it, and other groups lose it.\n")
	}
	if s.LeftBy[perms.CauseSquashed] > 0 {
		t.WriteString("The server squashes root. --act-as-owner changes users' entries; root's own take no_root_squash, or a run on the server.\n")
	}
	if s.ACLUnsupported {
		t.WriteString("This storage has no POSIX ACLs. To keep new files writable by the group, create them under umask 002.\n")
	}
	if s.Undo != "" {
		fmt.Fprintf(&t, "To take it back: %s\n", s.Undo)
	}
	return t.String()
}
