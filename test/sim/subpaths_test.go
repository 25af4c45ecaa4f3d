//go:build linux

package sim

import (
	"testing"
	"time"
)

func onSubPath(name, subPath string) podSpec {
	spec := member(name, 1, "data")
	spec.subPath = subPath
	return spec
}

func TestASingleFileAnswersRequestsAndStaysAsItIs(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(holding("/ 0755 0:0", "app.conf 0644 0:0"), startPod(onSubPath("p", "app.conf")))
		w.expect(w.volume("data").records() == nil, "nobody has asked, and there are the records %v", w.volume("data").records())

		w.play(requestRescan("1"), annotate(onClaim, "data", "preview", "2"))
		answer := w.pod("p").record()
		w.expect(answer.ObservedRescan == "1" && answer.ObservedPreview == "2" && answer.isReady(), "the record says %s", answer)
		w.expectEntry("data", "app.conf", "0644 0:0")
	})
}

func TestAPassOverTheWholeVolumeEndsASubPathsUndoneState(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(holding("/ 0755 0:0", "d/ 0755 0:0", "d/f 0644 0:0"), startPod(onSubPath("part", "d")), undo(1, "data"), deletePod("part"))
		w.play(startPod(member("whole", 1, "data")))
		w.expectEntry("data", "d/f", "0644 0:0")
		w.expect(w.volume("data").recordOf("d").Undone, "the pass has left d, and its record says %s", w.volume("data").recordOf("d"))

		w.play(requestRescan("1"))
		w.sleep(time.Minute)
		w.expectEntry("data", "d/f", "0664 0:100")
		w.expect(!w.volume("data").recordOf("d").Undone, "the pass has fixed d, and its record says %s", w.volume("data").recordOf("d"))
	})
}

func TestARescanOfTheWholeVolumeDoesNotCountForAnotherGroupsSubPath(t *testing.T) {
	scenario(t, 1, func(w *world) {
		other := onSubPath("other", "c")
		other.fsGroup, other.onRootMismatch = 200, true
		w.play(holding("/ 0755 0:0", "f 0644 0:0", "c/ 0755 0:0", "c/f 0644 0:0"), startPod(other), deletePod("other"),
			startPod(member("p", 1, "data")), restore("data", "c/new"), requestRescan("1"), startPod(other))
		w.expectEntry("data", "c/new", "0664 0:200")
	})
}
