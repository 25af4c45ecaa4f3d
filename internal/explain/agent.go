package explain

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Agent is what is known of what the agent has done with a mount, and would do.
type Agent struct {
	// Obstacle, if set, is why no pass comes to the entry.
	Obstacle *Obstacle
	// Target is that of a rescan.
	Target perms.Target
	// Request is what remedies are tried on.
	Request policy.Request
	// Below is the mount's path in the scope, if it is not the scope's top.
	Below string
	// OwnScope reports whether a directory is a subPath with annotations of its own, which a pass leaves.
	OwnScope func(relative string) bool
	// LastPass is when the last completed one ended, if that is known.
	LastPass time.Time
	Notes    []string
}

// Obstacle is a verdict on the whole scope. If it has no Remedy, one is searched for.
type Obstacle struct{ Cause, Remedy, Command string }

// AgentOnDisk returns what the mount's top directory alone tells of the agent.
func (t Trace) AgentOnDisk(Step) Agent {
	const claim, namespace = "CLAIM", "NAMESPACE"
	top := policy.Observation{Top: t.Mount.Top}
	target := perms.Target{Group: top.GID, Exclude: perms.DefaultExclude()}
	pod := &cluster.Pod{Groups: t.Observer.Groups, Mounts: []cluster.ClaimMount{{Claim: claim, User: t.Observer.UID, Group: &t.Observer.GID, ReadOnly: t.Mount.ReadOnly}}}
	if top.Marked() && slices.Contains(t.Observer.Groups, top.GID) {
		pod.FSGroup = &top.GID
	}
	agent := Agent{
		Target: target,
		Request: policy.Request{
			Settings: new(config.Default()), Pod: pod, StartIsOver: true, FileSystem: t.Mount.Type,
			Claim:  &cluster.Claim{Namespace: namespace, Name: claim},
			Volume: &cluster.Volume{Name: "VOLUME", AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}},
		},
		Notes: []string{"This assumes the agent's default settings, no annotations, and no subPath. `kubectl rwx-fsgroup explain POD PATH` knows them."},
	}
	if !top.Marked() {
		agent.Obstacle = &Obstacle{
			Cause:  fmt.Sprintf("its top directory is %s, and a completed pass leaves it with at least 2770", top.Attrs),
			Remedy: "The pod's Events say why (kubectl describe pod), and so does `kubectl rwx-fsgroup explain POD`.",
		}
	}
	return agent
}
