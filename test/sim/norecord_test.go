//go:build linux

package sim

import (
	"strings"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

func TestAnUndoneClaimWaitsForItsRecord(t *testing.T) {
	for name, fault := range map[string]step{
		"a 403":  forbid(2, "", cluster.RecordResource().Resource, time.Minute),
		"no CRD": withoutCRD(2, time.Minute),
		"a 503":  overloadAPI(2, time.Minute),
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.play(seeded("data", 3, quick), startPod(member("p", 1, "data")), undo(1, "data"))
				before := len(w.passes)
				w.play(fault, startPod(member("q", 2, "data")))
				w.sleep(time.Minute + apiRecovery)
				w.expect(len(w.passes) == before, "the passes are %v", w.passes)
				w.expectEntry("data", "f000", "0644 0:0")
				w.expectState("q", policy.Disabled)
			})
		})
	}
}

func TestWithoutRecordsTheAgentIsNotReadyAndChangesNoData(t *testing.T) {
	const outage = 3 * time.Minute
	for name, fault := range map[string]step{
		"no CRD":   withoutCRD(1, outage),
		"no right": forbid(1, "", cluster.RecordResource().Resource, outage),
	} {
		for when, restart := range map[string][]step{"from its start": {killAgent(1, time.Second)}, "later": nil} {
			t.Run(name+" "+when, func(t *testing.T) {
				scenario(t, 1, func(w *world) {
					w.play(seeded("data", 3, quick), seeded("empty", 0, quick), fault)
					w.play(restart...)
					w.play(startPod(member("p", 1, "data")), startPod(member("q", 1, "empty")))
					w.sleep(resync)
					unready := w.node(1).agent.Ready()
					w.expect(unready != nil && strings.Contains(unready.Error(), "volumeownerships"), "the agent's readiness is %v", unready)
					w.expect(len(w.walks()) == 0 && w.warned(w.pod("p")), "want no walk and a Warning; the walks are %v", w.walks())
					w.expectState("p", policy.Failed)
					w.expectEntry("data", "", "0755 0:0")
					w.expectEntry("empty", "", "2775 0:100")

					w.sleep(outage + apiRecovery)
					w.expect(w.node(1).agent.Ready() == nil, "the agent is still not ready: %v", w.node(1).agent.Ready())
					expectFullPass(w, w.pod("p").created)
					w.expectReady("data", true)
				})
			})
		}
	}
}

func TestAnUnreadableRecordIsNoEmptyOne(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(seeded("data", 3, quick), overwriteRecord("data", `{"holds": 7}`), startPod(member("p", 1, "data")))
		w.expectState("p", policy.Failed)
		w.expect(len(w.passes) == 0 && w.warned(w.pod("p")), "want no pass and a Warning; the passes are %v", w.passes)
		w.play(startPod(podSpec{name: "groupless", node: 1, claim: "data", user: 1001}))
		w.expect(w.warned(w.pod("groupless")), "a pod that is denied waits for a pass that cannot begin")
		w.play(deleteRecord("data"))
		expectFullPass(w, w.pod("p").created)
	})
}

func TestAWarningEndsWithItsPodThoughTheNodeCouldNotSaySo(t *testing.T) {
	denied := podSpec{name: "p", node: 1, claim: "data", user: 1000}
	namesake := member("p", 1, "data")
	namesake.subPath = "new"
	for name, steps := range map[string][]step{
		"its agent was down":         {killAgent(1, 15*time.Second), deletePod("p")},
		"another pod took its name":  {killAgent(1, 15*time.Second), startPod(namesake)},
		"it could not read a record": {forbid(1, "", cluster.RecordResource().Resource, time.Minute), killAgent(1, time.Second), deletePod("p")},
		"it was cut off":             {cutOffAPI(1, time.Minute), deletePod("p")},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				w.play(seeded("data", 1, quick), startPod(denied))
				w.expectReady("data", false)
				w.play(steps...)
				w.sleep(21 * time.Minute)
				w.expectReady("data", true)
			})
		})
	}
}
