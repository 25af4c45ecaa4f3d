//go:build linux

package agent

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// Healthy fails if the worker is stuck. No volume can cause that.
func (a *Agent) Healthy() error {
	if still := time.Since(*a.lastSync.Load()); still > 3*resyncPeriod {
		return fmt.Errorf("no scope has been synced for %s", still.Round(time.Second))
	}
	return nil
}

type readiness struct {
	mu  sync.Mutex
	err error
}

// Ready says why the agent cannot do its work, if it cannot.
func (a *Agent) Ready() error {
	a.readiness.mu.Lock()
	defer a.readiness.mu.Unlock()
	return a.readiness.err
}

// checkReadinessIfInDoubt is called at each change of the inventory. checkReadiness goes through
// all pods, so an agent that is ready and has all its rights waits for the resync.
func (a *Agent) checkReadinessIfInDoubt() {
	if a.Ready() != nil || a.inventory.Cache.MissingRight() != nil {
		a.checkReadiness()
	}
}

// checkReadiness logs each new reason, since kubelet shows only a probe's status code.
func (a *Agent) checkReadiness() {
	a.readiness.mu.Lock()
	defer a.readiness.mu.Unlock()
	unready := errors.Join(a.inventory.Ready(), a.records.Ready(), a.history.Ready(), a.Incapable)
	switch {
	case fmt.Sprint(unready) == fmt.Sprint(a.readiness.err):
	case unready == nil:
		a.Log.Info("Ready")
	case !errors.Is(unready, cluster.ErrLoading): // That is an ordinary start.
		a.Log.Warn("Not ready", "reason", unready)
	}
	a.readiness.err = unready
}

// CheckCapabilities names the capabilities that the process lacks, if any.
func CheckCapabilities() error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("reading the capabilities: %w", err)
	}
	var missing []string
	for bit, name := range [...]string{
		unix.CAP_CHOWN: "CHOWN", unix.CAP_DAC_READ_SEARCH: "DAC_READ_SEARCH", unix.CAP_FOWNER: "FOWNER", unix.CAP_FSETID: "FSETID",
		unix.CAP_SETUID: "SETUID", unix.CAP_SETGID: "SETGID",
	} {
		if name != "" && sets[0].Effective&(1<<bit) == 0 {
			missing = append(missing, name)
		}
	}
	if missing != nil {
		return fmt.Errorf("capabilities are missing from the container's securityContext: %s", strings.Join(missing, ", "))
	}
	return nil
}
