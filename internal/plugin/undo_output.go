package plugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// undoReport is one agent's answer.
type undoReport struct {
	node   string
	scopes []control.UndoneScope
	// conclusion is the agent's error for the whole claim. Without scopes it says why
	// the agent has refused, and with them which passes are left.
	conclusion string
}

func (r undoReport) isHeld() bool {
	return slices.ContainsFunc(r.scopes, func(scope control.UndoneScope) bool { return scope.Held })
}

// problems returns the errors of the scopes. If they have none, the conclusion is the error, except
// after a dry run: that one always names the passes of other nodes as left.
func (r undoReport) problems(dryRun bool) (err error) {
	add := func(problem string) { err = errors.Join(err, fmt.Errorf("node %s: %s", r.node, problem)) }
	for _, scope := range r.scopes {
		switch {
		case scope.Error != "":
			add(scope.Error)
		case scope.Failed > 0:
			add(fmt.Sprintf("%d entries could not be restored", scope.Failed))
		case scope.Incomplete != "":
			add("not every change is on record, since " + scope.Incomplete)
		}
	}
	refused, scopesAreUndone := len(r.scopes) == 0, !dryRun && err == nil
	if r.conclusion != "" && (refused || scopesAreUndone) {
		add(r.conclusion)
	}
	return err
}

// readUndo reads `nodeagent undo -o json`. It lists a dry run's changes as they come, since there may be millions.
func readUndo(out io.Reader, list func(control.Change)) (scopes []control.UndoneScope, err error) {
	decoder := json.NewDecoder(out)
	readChange := func() error {
		var change control.Change
		if err := decoder.Decode(&change); err != nil {
			return err
		}
		list(change)
		return nil
	}
	err = eachMember(decoder, func() error {
		switch key, err := decoder.Token(); {
		case err != nil:
			return err
		case key == "changes":
			return eachMember(decoder, readChange)
		case key == "scopes":
			return decoder.Decode(&scopes)
		default:
			return decoder.Decode(new(json.RawMessage))
		}
	})
	return scopes, err
}

// eachMember reads the brackets of a JSON object or array, and has read consume each member between them.
func eachMember(decoder *json.Decoder, read func() error) error {
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}

func (c *undoCall) describeScope(node string, result control.UndoneScope) string {
	var d description
	d.line("%s, on node %s:", result.Name, node)
	if c.dryRun {
		d.count("to restore", result.Restored, nil)
	} else {
		d.count("restored", result.Restored, nil)
	}
	d.count("already restored", result.AlreadyRestored, nil)
	for _, cause := range slices.Sorted(maps.Keys(result.LeftBy)) {
		var examples []string
		for _, path := range result.Examples[cause] {
			examples = append(examples, text.Quote(path))
		}
		d.count("left: "+string(cause), result.LeftBy[cause], examples)
	}
	if result.Failed > 0 {
		d.count("failed", result.Failed, result.Failures)
	}
	if result.Note != "" {
		d.line("  %s", result.Note)
	}
	return d.String()
}
