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
	// conclusion says why the agent has refused or, if there are scopes, what is left.
	conclusion string
}

func (r undoReport) isHeld() bool {
	return slices.ContainsFunc(r.scopes, func(scope control.UndoneScope) bool { return scope.Held })
}

// problems leaves out the conclusion of a dry run that took place, which names the passes of other nodes.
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
	if r.conclusion != "" && (len(r.scopes) == 0 || !dryRun && err == nil) {
		add(r.conclusion)
	}
	return err
}

// readUndo passes on a dry run's changes as they come, since there may be millions.
func readUndo(out io.Reader, list func(control.Change)) (scopes []control.UndoneScope, err error) {
	decoder := json.NewDecoder(out)
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	for err == nil && decoder.More() {
		var key json.Token
		switch key, err = decoder.Token(); {
		case err != nil:
		case key == "changes":
			err = eachElement(decoder, list)
		case key == "scopes":
			err = decoder.Decode(&scopes)
		default:
			err = decoder.Decode(new(json.RawMessage))
		}
	}
	if err == nil {
		_, err = decoder.Token()
	}
	return scopes, err
}

func eachElement[T any](decoder *json.Decoder, visit func(T)) error {
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		var element T
		if err = decoder.Decode(&element); err == nil {
			visit(element)
		}
	}
	if err == nil {
		_, err = decoder.Token()
	}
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
