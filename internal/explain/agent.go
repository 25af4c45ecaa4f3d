package explain

import (
	"fmt"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Agent is what is known of the agent's dealings with a mount.
type Agent struct {
	// Obstacle, if set, is why no pass comes to the entry. Only Notes then counts besides.
	Obstacle *Obstacle
	// Target is that of a rescan, and Rescan the command that asks for one.
	Target perms.Target
	Rescan string
	// Request words the other remedies.
	Request policy.Request
	// Below is the mount's path in the scope, if it is not the scope's top.
	Below string
	// OwnScope is as perms.Options.Leave.
	OwnScope  func(relative string) bool
	Maintains bool
	// LastPass is when the last completed one ended, if that is known.
	LastPass time.Time
	Notes    []string
}

// Obstacle is a verdict on the whole scope.
type Obstacle struct{ Cause, Remedy, Command string }

// AgentOnDisk returns what the mount's top directory alone tells of the agent.
func (t Trace) AgentOnDisk(Step) Agent {
	const claim, namespace = "CLAIM", "NAMESPACE"
	top := t.Mount.Top
	target := perms.Target{Group: top.GID, Exclude: perms.DefaultExclude()}
	if !top.Finished(target) {
		return Agent{Obstacle: &Obstacle{
			Cause:  fmt.Sprintf("its top directory is %s, and a completed pass leaves it with at least 2770", top.Attrs),
			Remedy: "The pod's Events say why (kubectl describe pod), and so does `kubectl rwx-fsgroup explain POD PATH`.",
		}}
	}
	return Agent{
		Target: target,
		Rescan: fmt.Sprintf("kubectl rwx-fsgroup rescan %s -n %s", claim, namespace),
		Request: policy.Request{
			Settings: new(config.Default()),
			Pod:      &cluster.Pod{Groups: t.Observer.Groups, Mounts: []cluster.ClaimMount{{Claim: claim, User: t.Observer.UID, Group: &t.Observer.GID}}},
			Claim:    &cluster.Claim{Namespace: namespace, Name: claim},
			Volume:   &cluster.Volume{Name: "VOLUME"},
		},
		Notes: []string{"This assumes the agent's default settings, no annotations, and no subPath. `kubectl rwx-fsgroup explain POD PATH` knows them."},
	}
}
