//go:build linux

package sim

import (
	"net/http"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func TestAStorageOutageDoesNotLengthenThePause(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.do(seeded("data", 50, slow), startPod(member("p", 1, "data")))
		w.sleep(5 * time.Minute)
		w.do(requestRescan("1"))
		w.sleep(3 * time.Second)
		w.do(failStorage("data", hangs, everyNode, 10*time.Minute))
		w.sleep(13 * time.Minute)
		w.do(requestRescan("2"))
		w.sleep(time.Minute)
		w.expect(w.pod("p").record().ObservedRescan == "2", "the record says %s", w.pod("p").record())
	})
}

func TestAWalkDoesNotGoByAClaimWhoseWatchIsBroken(t *testing.T) {
	scenario(t, 1, func(w *world) {
		noClaims := fakeapi.Fault{Resource: "persistentvolumeclaims", Code: http.StatusServiceUnavailable}
		w.play(holding("/ 0755 0:0", "f 0644 0:0"), startPod(member("p", 1, "data")))
		w.do(cutOffAPI(1, 2*time.Minute), failAPI(1, 5*time.Minute, "refuses claims to", apiFault{Fault: noClaims}))
		w.sleep(time.Minute)
		w.do(annotate(onClaim, "data", "enabled", "false"), startPod(underAlways("q")))
		w.sleep(5 * time.Minute)
		w.expect(len(w.walks()) == 1, "want only the first pass: %v", w.walks())
	})
}
