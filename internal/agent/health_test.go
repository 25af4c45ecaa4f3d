//go:build linux

package agent

import (
	"testing"
	"time"
)

func TestHealthFailsOnceTheWorkerStandsStill(t *testing.T) {
	for still, healthy := range map[time.Duration]bool{resyncPeriod: true, 4 * resyncPeriod: false} {
		var a Agent
		a.lastSync.Store(new(time.Now().Add(-still)))
		if err := a.Healthy(); (err == nil) != healthy {
			t.Errorf("after %s: %v", still, err)
		}
	}
}
