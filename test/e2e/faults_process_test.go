//go:build linux && (e2e || soak)

package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// These say when an agent runs, and with which flags.
func TestAgentStartedByHand(t *testing.T) {
	harness.Long(t)
	harness.New(t).UseBareAgents()
	tellSideBySide(t,
		story{"MountsAreFoundThoughEverySignalIsLost", mountsAreFoundThoughEverySignalIsLost},
		story{"WalkKilledHalfwayIsFinished", walkKilledHalfwayIsFinished},
		story{"WalkKilledAtRandomIsFinished", walkKilledAtRandomIsFinished(3)},
		story{"KilledAgentsPassesAreFinishedAndNoMore", killedAgentsPassesAreFinishedAndNoMore},
		story{"AuditAllowsAPreviewAndNoRescan", auditAllowsAPreviewAndNoRescan},
		story{"BusyAPIServerIsGivenTime", busyAPIServerIsGivenTime},
		story{"ReplacedMountsGetTheirOwnPodsGroups", replacedMountsGetTheirOwnPodsGroups},
		story{"LatePodsDirectoryIsWaitedFor", latePodsDirectoryIsWaitedFor},
	)
	// Alone, since an agent that exits does not wait long for the API.
	tellSideBySide(t, story{"TerminatedAgentFreesItsLeaseAndSendsItsEvents", terminatedAgentFreesItsLeaseAndSendsItsEvents})
}

// Kubelet, restarted in mid-walk, leaves such a tree with mixed groups for good.
func walkKilledHalfwayIsFinished(t *testing.T, c *harness.Cluster, node harness.Node) {
	const files, directories = 100_000, 1000
	data := c.Volume(harness.VolumeSpec{})
	data.Fill("", files)
	mountOn(c, node.Name, data)

	first := node.StartAgent("maxEntriesPerSecond: 10000")
	c.Eventually("half of the pass", func() error {
		done := 0
		for i := 0; i < directories; i += 10 {
			if data.Stat(fmt.Sprintf("d%04d/f50", i)) == "0664 0:100" {
				done += 10
			}
		}
		return harness.Unless(done >= directories/2, "about %d directories are done", done)
	})
	first.Kill()
	wantTopUnfinished(t, data)

	second := node.StartAgent("")
	awaitWholeTree(t, data)
	second.AwaitLog("A pass ended")
	data.AwaitWalkers()
	if m := second.Metrics(); m[`entries_total{result="changed"}`] == 0 || m[`entries_total{result="already_right"}`] == 0 {
		t.Errorf("the second run should have met both halves:\n%s", second.Logs())
	}
	second.Kill()

	before := data.ChangeTimes()
	third := node.StartAgent("")
	third.AwaitReady()
	awaitScopeCount(c, third, policy.UpToDate, 1)
	if !maps.Equal(before, data.ChangeTimes()) || strings.Contains(third.Logs(), "A pass ended") {
		t.Errorf("a third run made a pass:\n%s", third.Logs())
	}
}

// walkKilledAtRandomIsFinished spreads its moments from before the Lease is taken until after the top is finished.
func walkKilledAtRandomIsFinished(kills int) func(*testing.T, *harness.Cluster, harness.Node) {
	const files, pace, span = 1000, "maxEntriesPerSecond: 2000", 600 * time.Millisecond
	return func(t *testing.T, c *harness.Cluster, node harness.Node) {
		data := c.Volume(harness.VolumeSpec{})
		data.Fill("", files)
		mountOn(c, node.Name, data)
		moments, topsLeft := rand.New(rand.NewPCG(1, 2)), map[string]int{}
		for range kills {
			takeFromGroup(c, data)
			victim := node.StartAgent(pace)
			victim.AwaitLog("msg=Ready")
			time.Sleep(time.Duration(moments.Int64N(int64(span))))
			victim.Kill()
			top := data.Stat("/")
			if topsLeft[top]++; top == finishedTop {
				awaitWholeTree(t, data)
			}

			next := node.StartAgent("")
			awaitWholeTree(t, data)
			data.AwaitWalkers()
			next.Kill()
		}
		t.Logf("the kills left these tops: %v", topsLeft)
	}
}

// takeFromGroup puts a filled volume back as it was.
func takeFromGroup(c *harness.Cluster, v *harness.Volume) {
	c.Must(filepath.WalkDir(v.Dir, func(path string, entry fs.DirEntry, err error) error {
		mode := uint32(0o644)
		if err == nil && entry.IsDir() {
			mode = 0o755
		}
		return errors.Join(err, os.Chown(path, 0, 0), unix.Chmod(path, mode))
	}))
	v.Seed("/ 0750 0:0")
}

func terminatedAgentFreesItsLeaseAndSendsItsEvents(t *testing.T, c *harness.Cluster, node harness.Node) {
	slow, empty := c.SlowVolume(harness.VolumeSpec{}), c.Volume(harness.VolumeSpec{})
	mountOn(c, node.Name, slow.Volume)
	agent := node.StartAgent("")
	slow.AwaitWalk(100)
	slow.AwaitWalkers(node.Name)
	latecomer := mountOn(c, node.Name, empty)
	agent.AwaitLog("result=fixed")

	agent.Signal(unix.SIGTERM)

	if err := agent.Wait(); err != nil {
		t.Errorf("the agent ended with %v", err)
	}
	if holders := slow.Walkers(); len(holders) > 0 {
		t.Errorf("the Lease is still held by %v", holders)
	}
	if events := latecomer.Events(); len(events.Reason("Fixed")) != 1 {
		t.Errorf("the pass that had just ended was not told of: %v", events)
	}
	slow.WantUnfinished()

	slow.SpeedUp()
	node.StartAgent("")
	awaitWholeTree(t, slow.Volume)
	slow.AwaitWalkers()
}
