package record

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/transport"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

const group = 2000

var (
	claim  = &cluster.Claim{UID: "claim-uid", Namespace: "team", Name: "data"}
	volume = Ref{Claim: claim}
	home   = Ref{claim, "homes/ann"}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// world is an API server that has the claim, under a fake clock.
type world struct {
	*testing.T
	api *fakeapi.Server
}

func inWorld(t *testing.T, test func(w world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		kind := fakeapi.Kind{Resource: cluster.RecordResource(), Name: cluster.RecordKind, Object: &cluster.RawRecord{}, List: &cluster.RawRecordList{}}
		w := world{t, fakeapi.New(kind)}
		w.putClaim(claim)
		test(w)
	})
}

func settle(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w world) putClaim(c *cluster.Claim) {
	w.api.Put(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{UID: c.UID, Namespace: c.Namespace, Name: c.Name}})
}

func (w world) raw(ref Ref) *cluster.RawRecord {
	return fakeapi.Get[*cluster.RawRecord](w.api, ref.Claim.Namespace, ref.ObjectName())
}

// status returns a record as the API has it.
func (w world) status(ref Ref) Status {
	w.Helper()
	status, err := Read(w.raw(ref).StatusFor(ref.Claim))
	must(w.T, err)
	return status
}

// overwrite writes a record as someone other than this agent would.
func (w world) overwrite(ref Ref, status string) {
	w.api.Put(&cluster.RawRecord{Status: json.RawMessage(status), ObjectMeta: metav1.ObjectMeta{
		Namespace: ref.Claim.Namespace, Name: ref.ObjectName(), Labels: ref.labels(map[string]string{"theirs": "x"}, Status{}),
		OwnerReferences: []metav1.OwnerReference{{Kind: "PersistentVolumeClaim", Name: ref.Claim.Name, UID: ref.Claim.UID}},
	}})
}

type node struct {
	*Store
	t                               *testing.T
	conn                            *fakeapi.Conn
	kill                            context.CancelFunc
	failures, changes, readyChanges atomic.Int64
	log                             logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// newNode returns a node whose Store has not started. wrap may be nil.
func (w world) newNode(name, stateDir string, wrap transport.WrapperFunc) *node {
	n := &node{t: w.T, conn: w.api.Connect()}
	config := n.conn.Config()
	config.Wrap(wrap)
	client, err := cluster.NewClient(config, "test")
	must(w.T, err)
	var ctx context.Context
	ctx, n.kill = context.WithCancel(w.Context())
	n.Store = NewStore(ctx, StoreConfig{
		Client: client, Node: name, StateDir: stateDir, Log: slog.New(slog.NewTextHandler(&n.log, nil)),
		Failed:       func() { n.failures.Add(1) },
		ReadyChanged: func() { _ = n.Ready(); n.readyChanges.Add(1) }, // It would deadlock under the mutex.
	})
	return n
}

// start returns a node whose Store has started, and follows some records.
func (w world) start(name string, follows ...Ref) *node {
	n := w.newNode(name, "", nil)
	n.Start()
	for _, ref := range follows {
		n.follow(ref)
	}
	synctest.Wait()
	return n
}

func (n *node) follow(ref Ref) (unfollow func()) {
	return n.Follow(ref, func() { n.View(ref); n.changes.Add(1) })
}

func (n *node) update(ref Ref, edits ...Edit) Status {
	n.t.Helper()
	status, err := n.Update(n.t.Context(), ref, edits...)
	must(n.t, err)
	return status
}

// walk records a whole pass that takes a second.
func (n *node) walk(ref Ref, plan Plan) Status {
	n.t.Helper()
	progress := plan.Progress(n.update(ref), n.Node, time.Now())
	n.update(ref, Begin(plan, progress))
	time.Sleep(time.Second)
	return n.update(ref, End(completion(ref.SubPath, progress)))
}

// requests counts those since its last call.
func (n *node) requests() (all, writes int) {
	for _, r := range n.conn.TakeRequests() {
		all++
		if r.Verb == fakeapi.VerbCreate || r.Verb == fakeapi.VerbUpdate || r.Verb == fakeapi.VerbDelete {
			writes++
		}
	}
	return all, writes
}

func (n *node) entryCount() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.entries)
}

func pod(name, node string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: name}, Spec: corev1.PodSpec{NodeName: node}}
}

func warn(node, pod string, state policy.State) Edit {
	return Warn(node, &Warning{Node: node, Pod: pod, Standing: Standing{State: state, Cause: "a cause", Remedy: "A remedy."}})
}

func after(edits ...Edit) Status { return Status{}.withAll(edits...) }

func (s Status) withAll(edits ...Edit) Status {
	for _, edit := range edits {
		s = s.With(edit)
	}
	return s
}

func isReady(s Status) bool { return meta.IsStatusConditionTrue(s.Conditions, Ready) }

func firstPass() Plan { return Plan{Group: group, Cause: CauseFirstPass} }

func rescan(cause Cause, annotation string) Plan {
	return Plan{Group: group, Cause: cause, Rescan: annotation, TopFinished: true}
}

// interruption is the outcome of a pass that has changed an entry, and come to a checkpoint.
func interruption(subPath string, progress InProgress) Outcome {
	progress.Checkpoint = "halfway"
	return Outcome{
		Progress: progress, Summary: Pass{Node: progress.Node, SubPath: subPath, Group: progress.Group, Changed: 1},
	}
}

// completion is the outcome of a pass that has taken a second.
func completion(subPath string, progress InProgress) Outcome {
	outcome, ended := interruption(subPath, progress), progress.Started.Add(time.Second)
	outcome.Completed = &Completed{Group: progress.Group, At: Micro(ended), Values: progress.Values}
	outcome.NotBefore = PauseAfter(ended, time.Second)
	return outcome
}

func second(n int) time.Time { return time.Unix(int64(n), 0) }

// passed returns a record after a whole pass that began at that second.
func (s Status) passed(plan Plan, at int) Status {
	progress := plan.Progress(s, "a", second(at))
	return s.withAll(Begin(plan, progress), End(completion(s.SubPath, progress)))
}

// interrupted returns a record after a part of a pass that began at that second.
func (s Status) interrupted(plan Plan, at int) Status {
	progress := plan.Progress(s, "a", second(at))
	return s.withAll(Begin(plan, progress), End(interruption(s.SubPath, progress)))
}
