//go:build linux

package sim

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func TestAWarningGetsOneEventForEachCause(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(createVolume(volumeSpec{name: "data", latency: quick, tree: []string{"/ 2770 0:200", "f 0660 0:200"}}))
		w.play(annotate(onClaim, "data", "group", "200"), startPod(member("p", 1, "data")))
		w.play(annotate(onClaim, "data", "group", "300"))
		told := w.events(w.pod("p"), report.GroupConflict)
		both := len(told) == 2 && strings.Contains(told[0].Message+told[1].Message, "to 200") && strings.Contains(told[0].Message+told[1].Message, "to 300")
		w.expect(both, "want one Warning for each group: %v", told)
	})
}

func TestAnActiveWarningCostsNoWriteAndARestartRepeatsNoEvent(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(createVolume(volumeSpec{name: "data", latency: quick, tree: []string{"/ 2770 0:200", "f 0660 0:200"}}), startPod(member("p", 1, "data")))
		w.takeWrites()
		w.sleep(2 * time.Hour)
		writes := w.takeWrites()
		w.expect(writes == nil, "an idle agent asks for %v", writes)

		w.play(killAgent(1, time.Second))
		events := fakeapi.List[*corev1.Event](w.api)
		w.expect(w.warned(w.pod("p")) && len(events) == 3, "want one Warning each for the pod, the claim and the Node: %v", events)
	})
}

func TestAnEarlierReleasesListOfEventsIsDeleted(t *testing.T) {
	scenario(t, 1, func(w *world) {
		leftover := func() string { return filepath.Join(w.node(1).stateDir, "announced.json") }
		w.node(1).must(os.WriteFile(leftover(), []byte("{}"), 0o600))
		w.play(killAgent(1, time.Second))
		_, err := os.Stat(leftover())
		w.expect(os.IsNotExist(err), "it is still there (error: %v)", err)
	})
}
