package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

const golden = "testdata/one-record-per-claim"

var wholeVolume = Ref{Claim: &cluster.Claim{UID: "whole-uid", Namespace: "team", Name: "whole"}}

// restore stores the golden records, an hour after they were written. It returns that of the claim data.
func (w world) restore() Status {
	time.Sleep(time.Hour)
	w.api.Put(pod("pod-a", "a"), pod("pod-b", "b"))
	for _, name := range []string{"data.json", "whole.json"} {
		content, err := os.ReadFile(filepath.Join(golden, name))
		must(w.T, err)
		var record cluster.RawRecord
		must(w.T, json.Unmarshal(content, &record))
		w.api.Put(&record)
	}
	return w.status(volume)
}

// stateDir returns a copy of a node's golden state directory, as if it had just been written.
func (w world) stateDir(node string) string {
	dir := filepath.Join(w.TempDir(), "state[1]")
	must(w.T, os.CopyFS(dir, os.DirFS(filepath.Join(golden, "node-"+node))))
	files, err := os.ReadDir(filepath.Join(dir, "records"))
	must(w.T, err)
	for _, file := range files {
		must(w.T, os.Chtimes(filepath.Join(dir, "records", file.Name()), time.Now(), time.Now()))
	}
	return dir
}

func (w world) upgrade(node, stateDir string) *node {
	n := w.newNode(node, stateDir, nil)
	n.Start()
	settle(10 * time.Second)
	return n
}

// all returns each record by its name, without the time of its condition.
func (w world) all() map[string]string {
	all := map[string]string{}
	for _, raw := range fakeapi.List[*cluster.RawRecord](w.api) {
		status, err := Read(raw.Status)
		must(w.T, err)
		status.Conditions[0].LastTransitionTime.Reset()
		all[raw.Name] = fmt.Sprint(raw.Labels, string(encode(status)))
	}
	return all
}

// The API server would prune a field that the types lack, while older agents still need it.
func TestTheTypesHoldAllOfAnOlderAgentsRecord(t *testing.T) {
	inWorld(t, func(w world) {
		w.restore()
		for _, ref := range []Ref{volume, wholeVolume} {
			var written, kept any
			must(w.T, json.Unmarshal(w.raw(ref).Status, &written))
			must(w.T, json.Unmarshal(encode(w.status(ref)), &kept))
			if !reflect.DeepEqual(written, kept) {
				w.Errorf("%s became %s", w.raw(ref).Status, encode(w.status(ref)))
			}
		}
	})
}

func TestMigrationKeepsHoldsJournalsAndWarnings(t *testing.T) {
	inWorld(t, func(w world) {
		old := w.restore()
		if len(old.Holds) != 1 || len(old.Journals) < 30 || old.OtherSubPaths == 0 {
			w.Fatalf("the golden record is %s", encode(old))
		}
		dir := w.stateDir("a")
		n := w.upgrade("a", dir)
		w.upgrade("b", w.stateDir("b"))
		records, err := List(w.Context(), n.Client, volume)
		must(w.T, err)
		if root := records.Of(""); !reflect.DeepEqual(root.Legacy, Legacy{Served: old.Served, ServedCopied: true}) || !reflect.DeepEqual(root.Holds, old.Holds) {
			w.Errorf("%s", encode(root))
		}
		var journals []LegacyJournal
		for _, status := range records {
			journals = append(journals, status.Journals...)
		}
		slices.SortFunc(journals, func(a, b LegacyJournal) int { return a.Began().Compare(b.Began()) })
		if !reflect.DeepEqual(journals, old.Journals) {
			w.Errorf("the journals are %+v", journals)
		}
		for ref, want := range map[Ref]policy.State{{claim, "private"}: policy.Private, {claim, "homes/29"}: policy.Failed, wholeVolume: policy.Stalled} {
			if s := w.status(ref); s.State != want || isReady(s) {
				w.Errorf("%s", encode(s))
			}
		}
		if _, err := os.Stat(filepath.Join(dir, "records")); !errors.Is(err, os.ErrNotExist) || n.log.String() != "" {
			w.Errorf("the directory records: %v; the log: %s", err, &n.log)
		}

		w.api.Delete(pod("pod-a", "a"))
		w.upgrade("a", dir)
		if s := w.status(Ref{claim, "private"}); len(s.Warnings) != 1 || s.WarningOf("b") == nil {
			w.Errorf("after a pod has left: %+v", s.Warnings)
		}
	})
}

func TestMigrationLeavesOnePassForUnfinishedWorkAndNoneForTheRest(t *testing.T) {
	inWorld(t, func(w world) {
		w.restore()
		checkpoint := w.status(wholeVolume).Root.Unfinished.Checkpoint
		n := w.upgrade("a", w.stateDir("a"))
		w.upgrade("b", w.stateDir("b"))

		for _, subPath := range []string{"", "finished"} {
			if s := w.status(Ref{claim, subPath}); !s.CompletedFor(group) || s.IsPending() || s.ObservedRescan != "r1" || s.Completed.Values != nil {
				w.Errorf("%q would be walked again: %s", subPath, encode(s))
			}
		}
		if s := w.status(Ref{claim, "finished"}); s.ObservedPreview != "p1" || !s.Repaired || s.LastPass == nil || !isReady(s) {
			w.Errorf("%s", encode(s))
		}
		// A first pass may have given these tops their group. With a completed pass on record, it would only be marked.
		for _, subPath := range []string{"held", "regrouped", "half"} {
			if s := w.status(Ref{claim, subPath}); s.Completed != nil {
				w.Errorf("%q counts as completed: %s", subPath, encode(s))
			}
		}

		type work struct {
			plan       Plan
			checkpoint string
		}
		pending := map[Ref]work{
			wholeVolume: {firstPass(), checkpoint}, {claim, "half"}: {firstPass(), checkpoint}, {claim, "asked"}: {rescan(CauseRequested, "r2"), checkpoint},
			{claim, "always"}: {plan: rescan(CauseStale, "")}, {claim, "missed"}: {plan: rescan(CauseMissedRepairs, "")},
		}
		for i := range 30 { // The last few were only in the state directory.
			pending[Ref{claim, fmt.Sprintf("homes/%02d", i)}] = work{firstPass(), checkpoint}
		}
		for ref, want := range pending {
			s := w.status(ref)
			if !s.IsPending() || isReady(s) || want.plan.Progress(s, "a", time.Now()).Checkpoint != want.checkpoint || s.CompletedFor(group) != want.plan.TopFinished {
				w.Errorf("%q has lost its work: %s", ref.SubPath, encode(s))
			}
			if s = n.walk(ref, want.plan); s.IsPending() || s.ObservedRescan != want.plan.Rescan {
				w.Errorf("%q needs a second pass: %s", ref.SubPath, encode(s))
			}
		}
	})
}

// writeAsOlderAgent keeps only the fields that such an agent knows.
func (w world) writeAsOlderAgent(ref Ref) {
	known := w.status(ref)
	w.overwrite(ref, string(encode(Status{Holds: known.Holds, Journals: known.Journals, Legacy: Legacy{Served: known.Served}})))
}

func TestACompletedPassOutlastsAnOlderAgentsWriteButNotAnUndo(t *testing.T) {
	inWorld(t, func(w world) {
		w.restore()
		n, finished := w.start("c", volume), Ref{claim, "finished"}
		settle(time.Minute)
		w.writeAsOlderAgent(volume)
		settle(2 * migrationSpacing)
		if s := w.status(volume); !s.CompletedFor(group) || s.ObservedRescan != "r1" {
			w.Errorf("the pass is forgotten: %s", encode(s))
		}

		n.update(volume, ForgetPasses())
		n.update(finished, ForgetPasses())
		w.writeAsOlderAgent(volume)
		settle(2 * migrationSpacing)
		for _, ref := range []Ref{volume, finished} {
			if s := w.status(ref); s.Completed != nil {
				w.Errorf("%q counts as completed after its undo: %s", ref.SubPath, encode(s))
			}
		}
	})
}

func TestARecordIsMigratedBeforeItIsShownAndAsThePluginExpects(t *testing.T) {
	inWorld(t, func(w world) {
		w.restore()
		n, half := w.start("c"), Ref{claim, "half"}
		before, err := List(w.Context(), n.Client, volume)
		must(w.T, err)
		raise := n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbCreate, Code: http.StatusInternalServerError})
		n.follow(half)
		n.Queue(volume, PutHolds(Hold{SubPath: "new"}))
		settle(time.Minute)
		if view := n.View(half); view.Loaded || view.Err == nil {
			w.Errorf("while it cannot be migrated: %+v", view)
		}
		if s := w.status(volume); len(s.Holds) != 2 || !reflect.DeepEqual(s.Legacy, before[0].Legacy) {
			w.Errorf("an edit that was queued meanwhile leaves the holds %+v, and %d subPaths", s.Holds, len(s.SubPaths))
		}

		raise()
		settle(time.Minute)
		if view := n.View(half); !view.Loaded || !view.InProgressFor(group) {
			w.Errorf("%+v", view)
		}
		written, err := List(w.Context(), n.Client, volume)
		must(w.T, err)
		for _, want := range before.Migrated()[1:] {
			got := written.Of(want.SubPath)
			got.Conditions, got.Standing = nil, Standing{}
			if !same(got, want) {
				w.Errorf("it wrote %s, but the plugin showed %s", encode(got), encode(want))
			}
		}
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// upgradeUntil starts an agent that is killed just after that many writes, and reports whether it came so far.
func (w world) upgradeUntil(writes int, stateDir string) (killed bool) {
	var n *node
	var written atomic.Int64
	n = w.newNode("a", stateDir, func(api http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			response, err := api.RoundTrip(r)
			if r.Method != http.MethodGet && written.Add(1) == int64(writes) {
				n.kill()
			}
			return response, err
		})
	})
	n.Start()
	settle(10 * time.Second)
	n.kill()
	return written.Load() >= int64(writes)
}

func TestAMigrationThatIsCutShortAtAnyWriteLosesNothing(t *testing.T) {
	var want map[string]string
	inWorld(t, func(w world) {
		w.restore()
		w.upgrade("a", w.stateDir("a"))
		want = w.all()
	})
	writes := 0
	for killed := true; killed && !t.Failed(); {
		writes++
		inWorld(t, func(w world) {
			w.restore()
			dir := w.stateDir("a")
			killed = w.upgradeUntil(writes, dir)
			w.upgrade("a", dir)
			got := w.all()
			for name := range want {
				if got[name] != want[name] {
					w.Errorf("after a kill at write %d, %s is %s, want %s", writes, name, got[name], want[name])
				}
			}
		})
	}
	if writes < len(want) {
		t.Errorf("it was cut short at only %d writes, for %d records", writes, len(want))
	}
}

func TestANodeThatMigratesLateDoesNotTakeBackACompletedPass(t *testing.T) {
	inWorld(t, func(w world) {
		w.restore()
		dir, half, overflowed := w.stateDir("a"), Ref{claim, "half"}, Ref{claim, "homes/29"}
		slow := w.newNode("a", dir, nil)
		slow.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbGet, Delay: 20 * time.Second, Times: 1})
		slow.Start()
		synctest.Wait()

		quick := w.start("c", volume)
		settle(5 * time.Second)
		quick.walk(half, firstPass())
		quick.walk(overflowed, firstPass())
		settle(time.Minute)
		for _, ref := range []Ref{half, overflowed} {
			if s := w.status(ref); !s.CompletedFor(group) || s.IsPending() {
				w.Errorf("%s", encode(s))
			}
		}
		if s := w.status(overflowed); s.WarningOf("a") == nil {
			w.Errorf("the file was not migrated: %s", encode(s))
		}
	})
}

// asOlderAgent changes the whole volume's record as such an agent does, which erases the fields that it does not know.
func (w world) asOlderAgent(legacy Legacy) {
	s := w.status(volume)
	w.overwrite(volume, string(encode(Status{
		Conditions: s.Conditions, LastPass: s.LastPass, ObservedRescan: s.ObservedRescan, Holds: s.Holds, Journals: s.Journals, Legacy: legacy,
	})))
}

func TestAnOlderAgentThatKeepsRewritingItsFieldsCausesFewWrites(t *testing.T) {
	inWorld(t, func(w world) {
		w.api.Put(pod("p", "old"))
		warnings := []Warning{{Node: "old", Pod: "p", Standing: Standing{State: policy.Private}}}
		legacy := Legacy{Root: &LegacyScope{Warnings: warnings}, SubPaths: []LegacyScope{{SubPath: home.SubPath, Warnings: warnings}}}
		nodes := []*node{w.start("a", volume), w.start("b", home)}
		const minutes = 10
		for range minutes * 60 {
			if !w.status(volume).hasLegacy() {
				w.asOlderAgent(legacy)
			}
			nodes[0].Queue(volume, Warn("a", nil))
			settle(time.Second / 10)
			nodes[0].Queue(volume, Warn("a", nil))
			settle(time.Second * 9 / 10)
		}
		for _, n := range nodes {
			if _, writes := n.requests(); writes > 2*(minutes+1) {
				w.Errorf("%s made %d writes in %d minutes", n.Node, writes, minutes)
			}
		}
		nodes[1].kill()
		w.asOlderAgent(legacy)
		settle(migrationSpacing + time.Second)
		if s := w.status(volume); s.hasLegacy() || !nodes[0].View(volume).Loaded || w.status(home).Warnings == nil {
			w.Errorf("once the older agent is gone: %s", encode(s))
		}
	})
}

func TestAQueuedEditDoesNotPutOffTheNextMigration(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.start("a", volume)
		for range 2 {
			w.asOlderAgent(Legacy{HoldsIncomplete: true})
			synctest.Wait()
		}
		n.Queue(volume, Warn("a", nil))
		settle(migrationSpacing + time.Second)
		if s := w.status(volume); s.hasLegacy() {
			w.Errorf("%s", encode(s))
		}
	})
}

func TestWhatAnOlderAgentDoesDuringARolloutIsNotDoneAgain(t *testing.T) {
	always, request := []LegacyWork{{"Rescan", "pod-uid"}}, []LegacyWork{{"RequestedRescan", "1"}}
	running := Legacy{SubPaths: []LegacyScope{{SubPath: home.SubPath, Owed: always, Unfinished: &LegacyUnfinished{Group: group, Serves: always, Checkpoint: "c"}}}}
	for name, rollout := range map[string]func(n *node, older func(Legacy)){
		"it completes the rescan that it was making": func(_ *node, older func(Legacy)) {
			older(running)
			older(Legacy{Served: []LegacyServed{{SubPath: home.SubPath, Group: new(uint32(group)), At: new(metav1.Now())}}})
		},
		"it asks for a rescan that has been made": func(n *node, older func(Legacy)) {
			n.walk(home, rescan(CauseRequested, "1"))
			older(Legacy{SubPaths: []LegacyScope{{SubPath: home.SubPath, Owed: request}}})
		},
		"its last checkpoint comes after a newer agent has taken over": func(n *node, older func(Legacy)) {
			progress := firstPass().Progress(Status{}, "a", time.Now())
			n.update(volume, Begin(firstPass(), progress))
			older(Legacy{Root: &LegacyScope{Unfinished: &LegacyUnfinished{Group: group, Serves: []LegacyWork{{"FirstPass", "2000"}}, Checkpoint: "c"}}})
			n.update(volume, End(completion("", progress)))
		},
	} {
		inWorld(t, func(w world) {
			n := w.start("a", home)
			n.walk(home, firstPass())
			rollout(n, func(legacy Legacy) {
				w.asOlderAgent(legacy)
				settle(2 * migrationSpacing)
			})
			if root, s := w.status(volume), w.status(home); root.IsPending() || s.IsPending() || !s.CompletedFor(group) {
				w.Errorf("%s: %s, and %s", name, encode(root), encode(s))
			}
		})
	}
}

func TestAStateFileThatCannotBeMigratedIsNamedAndHoldsUpNothing(t *testing.T) {
	inWorld(t, func(w world) {
		w.restore()
		dir := w.stateDir("a")
		path := func(name string) string { return filepath.Join(dir, "records", name) }
		for name, content := range map[string]string{"1.json": "", "2.json": `{"version": 1`, "3.json": `{"version": 2}`} {
			must(w.T, os.WriteFile(path(name), []byte(content), 0o600))
		}
		must(w.T, os.Truncate(path("1.json"), 200<<20))
		must(w.T, os.WriteFile(path("4.json"), []byte(`{"version": 1, "uid": "whole-uid", "namespace": "team", "name": "whole"}`), 0o600))
		w.overwrite(wholeVolume, `7`)

		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		n := w.upgrade("a", dir)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 100<<20 {
			w.Errorf("it allocated %d MiB", allocated>>20)
		}
		for _, want := range []string{"1.json", "209715200 bytes, over the limit of 8 MiB", "2.json", "3.json", "4.json"} {
			if got := strings.Count(n.log.String(), want); got != 1 {
				w.Errorf("the log has %q %d times: %.1000s", want, got, &n.log)
			}
		}
		if s := w.status(Ref{claim, "homes/29"}); n.Ready() != nil || !s.InProgressFor(group) {
			w.Errorf("Ready says %v, and the good file has left %s", n.Ready(), encode(s))
		}

		w.api.Delete(w.raw(wholeVolume))
		settle(3 * sweepPeriod)
		if left, err := os.ReadDir(path("")); len(left) != 3 {
			w.Errorf("%v are left: %v", left, err)
		}
	})
}
