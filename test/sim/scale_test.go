//go:build linux

package sim

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// meter counts the bytes of replies, those of watches too.
type meter struct {
	http.RoundTripper
	bytes *atomic.Int64
}

func (m meter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := m.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = meteredBody{response.Body, m.bytes}
	}
	return response, err
}

type meteredBody struct {
	io.ReadCloser
	bytes *atomic.Int64
}

func (b meteredBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	b.bytes.Add(int64(n))
	return n, err
}

// homes is a volume with that many directories, each with a file of root's.
func homes(count int) step {
	tree := []string{"/ 0755 0:0", "users/ 0755 0:0"}
	for i := range count {
		tree = append(tree, fmt.Sprintf("users/home%d/ 0755 0:0", i), fmt.Sprintf("users/home%d/f 0644 0:0", i))
	}
	create := holding(tree...)
	create.text = fmt.Sprintf("create volume data with %d homes", count)
	return create
}

// startResidents starts a pod in each home, on the nodes in turn.
func (w *world) startResidents(count int, apart time.Duration) {
	for i := range count {
		spec := member(fmt.Sprint("p", i), 1+i%len(w.nodes), "data")
		spec.subPath = fmt.Sprint("users/home", i)
		w.do(startPod(spec))
		w.sleep(apart)
	}
}

// endPods spares a large world the checks of its rest, which compare each pod with each.
func (w *world) endPods() {
	for _, p := range w.pods {
		p.end()
	}
}

func TestTrafficGrowsInProportionToTheSubPaths(t *testing.T) {
	t.Parallel()
	bytesForEach := func(pods int) (bytes int64) {
		found := simulate(t, 4, func(w *world) {
			w.do(homes(pods))
			w.startResidents(pods, 20*time.Millisecond)
			w.sleep(10 * time.Second)
			bytes = w.bytesSent.Load() / int64(pods)
			for _, p := range w.pods {
				w.expectEntry("data", p.subPath+"/f", "0664 0:100")
				w.expect(p.record().isReady() && p.record().LastPass != nil, "the record of %s is %s", p.subPath, p.record())
			}
			w.expect(len(w.walks()) == pods, "%d pods caused %d walks", pods, len(w.walks()))
			w.endPods()
		})
		if found != nil {
			t.Fatal(found)
		}
		return bytes
	}
	few, many := bytesForEach(40), bytesForEach(160)
	t.Logf("bytes for each pod: %d with 40, and %d with 160", few, many)
	if many > few*5/4 {
		t.Error("each pod costs more if there are more")
	}
}

func TestMaintainedHomesListNoPods(t *testing.T) {
	const count = 12
	scenario(t, 2, func(w *world) {
		w.do(rescanEvery(5*time.Minute), homes(count), annotate(onClaim, "data", "maintain", "true"))
		w.startResidents(count, time.Second)
		for _, n := range w.nodes {
			n.agent.conn.TakeRequests()
		}
		for round := range 6 {
			for _, p := range w.pods {
				w.do(createEntry(p.name, fmt.Sprint("new", round), 0o022))
			}
			w.sleep(time.Minute)
		}
		w.expectEntry("data", "users/home0/new5", "0664 1000:100")
		w.expect(len(w.walks()) >= 2*count, "there were only %d walks, so some home had no periodic rescan", len(w.walks()))
		for _, n := range w.nodes {
			for _, request := range n.agent.conn.TakeRequests() {
				w.expect(request.Resource != "pods" || request.Verb == fakeapi.VerbWatch, "%s asked to %s pods", n.name, request.Verb)
			}
		}
		w.do(rescanEvery(0))
	})
}
