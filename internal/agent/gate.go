//go:build linux

package agent

import (
	"context"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/status"
)

// Admit answers the gate. See [status.Gate.Admit].
func (a *Agent) Admit(ctx context.Context, container status.Container, soFar func(error)) error {
	return a.gate.Admit(ctx, container, soFar)
}

// GateConnected is told when a connection to the runtime begins, and when it ends.
func (a *Agent) GateConnected(connected bool) {
	a.Metrics.GateConnected(connected)
	a.inventory.SetGated(connected)
}

func (a *Agent) gateState() control.GateState {
	switch {
	case !a.HasGate:
		return control.GateOff
	case a.inventory.Gated():
		return control.GateConnected
	default:
		return control.GateNotConnected
	}
}

// release has kubelet retry a pod's held container at once. It makes one try, since kubelet retries
// by itself within 15 s. On a cluster before 1.30 the agent lacks the right to do so.
func (a *Agent) release(pod *cluster.Pod) {
	go func() {
		if err := a.Client.Release(a.alive, pod, time.Now()); err != nil && a.alive.Err() == nil {
			a.Metrics.APIErrors.Inc()
			a.Log.Warn("A pod starts only at kubelet's next retry", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
		}
	}()
}
