//go:build linux

package harness

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

// Scopes returns what nodeagent status says of the pod.
func (p *Pod) Scopes() ([]control.Scope, error) {
	p.c.t.Helper()
	out, err := p.Node.Agent().Exec("status", "-o", "json")
	if err != nil {
		return nil, err
	}
	var status control.Status
	if err := json.Unmarshal([]byte(out), &status); err != nil {
		return nil, err
	}
	var scopes []control.Scope
	for _, scope := range status.Scopes {
		if scope.Namespace == p.c.Namespace && scope.Pod == p.Name {
			scopes = append(scopes, scope)
		}
	}
	return scopes, nil
}

// AwaitState waits until a scope of the pod on that volume has the state, and returns it.
func (p *Pod) AwaitState(v *Volume, want policy.State) control.Scope {
	p.c.t.Helper()
	return p.AwaitScope(fmt.Sprintf("%s of %s to be %s", v.Claim, p.Name, want), func(scope control.Scope) bool {
		return scope.Claim == v.Claim && scope.State == want
	})
}

// AwaitScope waits until a scope of the pod matches, and returns it.
func (p *Pod) AwaitScope(what string, matches func(control.Scope) bool) (found control.Scope) {
	p.c.t.Helper()
	p.c.Eventually(what, func() error {
		scopes, err := p.Scopes()
		for _, found = range scopes {
			if matches(found) {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("the pod's scopes are %+v", scopes))
	})
	return found
}
