package plugin

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

const (
	undoOn1 = "agent-node1: undo team/data --output=json --json-progress"
	undoOn2 = "agent-node2: undo team/data --output=json --json-progress"
)

func (o outcome) wantNot(phrases ...string) outcome {
	o.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(o.printed, phrase) {
			o.t.Errorf("it says %q:\n%s", phrase, o.printed)
		}
	}
	return o
}

// newMountedAPI has a pod on node2 that mounts the whole claim.
func newMountedAPI(t *testing.T) *api {
	a := newAPI(t)
	a.pods = []corev1.Pod{notebook()}
	return a
}

func emptyTop() *record.EmptyTop {
	return &record.EmptyTop{Node: "scrapped", Inode: "1", Before: record.Attrs{UID: 33, GID: 33, Mode: "0700"}, After: record.Attrs{UID: 33, GID: 100, Mode: "2770"}}
}

func TestOneNodeUndoesEveryCopiedPass(t *testing.T) {
	a := newMountedAPI(t)
	a.run("undo", "data").want(cli.ExitFailed, "has no VolumeOwnership")
	a.status = &record.Status{}
	a.run("undo", "data").want(cli.ExitDone, "Nothing to undo").wantWrites()

	a.addPass("node1", "", history.Copied)
	a.addPass("scrapped", "ann", history.Copied).Journal.Privileged = true
	a.run("undo", "data", "--subpath=bob/", "--dry-run").want(cli.ExitDone, `0664 0:100 -> 0644 0:0  "\x1b[2J"`, "4 to restore").
		wantNot("Undone.", "leaves out", "ann").wantWrites(undoOn2 + " --subpath=bob --dry-run")
	a.run("undo", "data", "--subpath=bob").want(cli.ExitDone, "Undone.").wantWrites(undoOn2 + " --subpath=bob")
	a.run("undo", "data").want(cli.ExitDone, `1. node scrapped, subPath "ann"`, "2. node node1, the whole volume", "on node node2, where a pod mounts",
		"4 restored", "Undone. To have the claim fixed again").wantNot("some prose").wantWrites(undoOn2)
	a.run("undo", "data").want(cli.ExitDone, "Nothing to undo").wantWrites()
}

func TestManySubPathsTakeOnePod(t *testing.T) {
	a := newAPI(t)
	a.pods = []corev1.Pod{home("u0"), home("u1")}
	for i := range 140 {
		a.addPass("node1", fmt.Sprint("u", i), history.Copied)
	}
	a.run("undo", "data", "--subpath=u1").want(cli.ExitDone, "Undone.").wantWrites(undoOn2 + " --subpath=u1")
	a.run("undo", "data").want(cli.ExitDone, "139. node node1", "Undone.").wantWrites("CREATE helper node2", undoOn2, "DELETE helper")
}

func TestUndoGoesToEachNodeThatAPassNeedsInTurn(t *testing.T) {
	a := newMountedAPI(t)
	a.addPass("node2", "", history.OnNode)
	a.addPass("node1", "", history.Copied).Journal.Privileged = true
	a.addPass("node2", "", history.OnNode)
	a.run("undo", "data", "--dry-run").want(cli.ExitDone, "leaves out 2 of the passes").wantWrites(undoOn2 + " --dry-run")
	a.run("undo", "data").want(cli.ExitDone, "on node node1, where a short-lived pod", "Undone.").
		wantWrites(undoOn2, "CREATE helper node1", undoOn1, "DELETE helper", undoOn2)
}

func TestUndoFindsWhatOnlyRecordsKnowThroughEveryClaim(t *testing.T) {
	a := newMountedAPI(t)
	a.status = &record.Status{EmptyTop: emptyTop()}
	a.run("undo", "data").want(cli.ExitDone, "Undone.").wantWrites(undoOn2)

	a.twin = &record.Status{Journals: []record.LegacyJournal{{Node: "node1"}}}
	a.run("undo", "data").want(cli.ExitDone, "Undone.").wantWrites("CREATE helper node1", undoOn1, "DELETE helper")
	a.addPass("node1", "", history.Copied).Volume = "twin"
	a.run("undo", "data").want(cli.ExitDone, "Undone.").wantWrites(undoOn2)

	a.subPaths = []record.Status{{SubPath: "ann", JournalsIncomplete: true}}
	a.run("undo", "data", "--subpath=bob").want(cli.ExitDone)
	a.run("undo", "data").want(cli.ExitDone, "did not list its oldest passes")
}

func TestALostPassFailsEachUndoUntilItIsDeleted(t *testing.T) {
	a := newMountedAPI(t)
	a.status = &record.Status{IncompleteUndos: []record.IncompleteUndo{{Node: "node2", Shortfall: "lost"}}}
	a.addPass("node1", "", history.Copied)
	a.addPass("scrapped", "", history.OnNode)
	a.run("undo", "data", "--dry-run").want(cli.ExitFailed, "CANNOT BE UNDONE")
	a.run("undo", "data").want(cli.ExitFailed, "pass p2 of node scrapped cannot be undone", "4 restored").wantNot("Undone.").wantWrites(undoOn2)
	a.run("undo", "data").want(cli.ExitFailed, "that node is gone", "delete volumeownershippass").wantWrites()

	a.passes, a.pods = nil, nil
	a.run("undo", "data", "--dry-run").want(cli.ExitDone).wantWrites()
	a.onExec = func(string, []string) string { return undone("") }
	a.run("undo", "data").want(cli.ExitFailed, "still shows UndoIncomplete").wantWrites("CREATE helper node1", undoOn1, "DELETE helper")
	a.onExec = nil
	a.run("undo", "data").want(cli.ExitDone, "Undone.").wantWrites("CREATE helper node1", undoOn1, "DELETE helper")
}

func TestUndoEndsWhenNothingMoves(t *testing.T) {
	a := newMountedAPI(t)
	a.addPass("node2", "", history.Copied)
	for printed, phrase := range map[string]string{
		undone(`, "failed": 2`): "2 entries could not be restored",
		undone(""):              "pass p1 of node node2 is not undone yet",
		`{"scopes": [{"name": "team/data", "error": "another undo is at work"}]}`: "node node2: another undo is at work",
		`{"scopes": [{"name": "Claim team/data", "restored": 4}]`:                 "cannot run nodeagent in pod rwx-fsgroup/agent-node2",
	} {
		a.onExec = func(string, []string) string { return printed }
		a.run("undo", "data").want(cli.ExitFailed, phrase).wantNot("Undone.").wantWrites(undoOn2)
	}
	a.onExec = func(string, []string) string { return `{"scopes": [{"name": "team/data", "error": "it is refused"}]}` }
	a.run("undo", "data", "--dry-run").want(cli.ExitFailed, "it is refused")
	a.onExec = func(string, []string) string {
		a.passes[0].Undo = history.Undo{Done: true, Shortfall: "its journal is cut off"}
		return undone("")
	}
	a.run("undo", "data").want(cli.ExitFailed, "is not undone whole: its journal is cut off").wantWrites(undoOn2)

	a.addPass("node2", "", history.Copied)
	a.forbidden = []string{"GET /api/v1/namespaces/rwx-fsgroup/pods/", "POST /api/v1/namespaces/rwx-fsgroup/pods/"}
	a.run("undo", "data").want(cli.ExitFailed, "you lack a right", "/exec").wantWrites()
}

func TestAPassThatFailsElsewhereIsTriedOnItsOwnNode(t *testing.T) {
	a := newMountedAPI(t)
	a.addPass("node1", "", history.Copied)
	a.onExec = func(agent string, command []string) string {
		if agent == "agent-node2" {
			return undone(`, "failed": 1`)
		}
		return a.undoAsAgent(agent, command)
	}
	a.run("undo", "data").want(cli.ExitDone, "Undone.").wantWrites(undoOn2, "CREATE helper node1", undoOn1, "DELETE helper")
}

func TestAPassThatBeginsAfterThePlanIsUndoneToo(t *testing.T) {
	a := newMountedAPI(t)
	a.addPass("node1", "", history.OnNode)
	a.onCreate = func() { a.onCreate = nil; a.addPass("node2", "", history.OnNode) }
	a.run("undo", "data").want(cli.ExitDone, "Undone.").
		wantWrites("CREATE helper node1", undoOn1, "DELETE helper", undoOn2, "CREATE helper node1", undoOn1, "DELETE helper")
}

func TestUndoPromisesNoHoldThatIsNotSet(t *testing.T) {
	a := newMountedAPI(t)
	a.addPass("node2", "", history.Copied)
	a.noHold = true
	a.run("undo", "data").want(cli.ExitDone, "Undone. No hold is set").wantNot("rescan")
}

func TestUndoLeavesOutAnAgentOfAnEarlierRelease(t *testing.T) {
	a := newMountedAPI(t)
	a.oldAgent = "agent-node2"
	a.addPass("node1", "", history.Copied)
	a.addPass("node2", "", history.OnNode)
	a.addPass("node2", "", history.Copied)
	a.run("undo", "data").want(cli.ExitFailed, "pass p2 of node node2 can be undone only on that node, but its agent seems to be of an earlier release", "pass p1 of node node1 must wait").
		wantWrites("CREATE helper node1", undoOn1, "DELETE helper")
}

func TestUndoAllGoesOnAfterAClaimThatIsGone(t *testing.T) {
	a := newMountedAPI(t)
	a.run("undo", "--all").want(cli.ExitDone, "Nothing to undo").wantWrites()
	a.status = &record.Status{EmptyTop: emptyTop()}
	a.run("undo", "--all").want(cli.ExitDone, "team/data, passes: 1", "Claims undone: 1 of 1").wantWrites(undoOn2)

	for range 600 { // More than two pages.
		pass := a.addPass("node1", "", history.Copied)
		pass.Claim.Name, pass.Volume = "ancient", releasedVolume
	}
	a.addPass("node1", "", history.Copied).Claim.Name = "before" // Its volume is now bound to data.
	a.run("undo", "--all", "--dry-run").want(cli.ExitFailed, "would be left", "1 of 2").wantWrites(undoOn2 + " --dry-run")
	a.run("undo", "--all", "--yes").want(cli.ExitFailed, "stay in PersistentVolume released", "Claims undone: 1 of 2",
		"left in these claims:\n    team/ancient, passes: 600").wantWrites(undoOn2)
}

func TestStatusSaysWhichPassesCanBeUndoneToThoseWhoMayKnow(t *testing.T) {
	a := newAPI(t)
	a.status = &record.Status{IncompleteUndos: []record.IncompleteUndo{{Node: "node1", Shortfall: "a journal is lost"}}}
	a.subPaths = []record.Status{{SubPath: "ann", InProgress: &record.InProgress{Group: 100, Cause: record.CauseRequested}}}
	a.addPass("node3", "done", history.Copied).Undo.Done = true
	a.addPass("node1", "", history.Copied)
	a.addPass("node2", "", history.OnNode)
	a.addPass("node4", "", history.Lost)
	a.run("status", "data").want(cli.ExitDone, "State:    UndoIncomplete", "can be undone on any node", "can be undone on node node2", "cannot be undone: its journal is lost").wantNot("node3")
	a.run("status", "-o", "wide").want(cli.ExitDone, "team/data: UndoIncomplete", " node1,node2\n")

	a.forbidden = []string{"GET " + passesPath, "GET /api/v1/persistentvolumes", "GET /api/v1/nodes"}
	for _, call := range []string{"status data", "status -o wide"} {
		a.run(strings.Fields(call)...).want(cli.ExitDone, "UndoIncomplete").wantNot("right", "Passes", "not shown", "JOURNALS")
	}
}

func TestUndoShowsTheAgentsProgressAndItsErrorOnlyWithoutAResult(t *testing.T) {
	a := newMountedAPI(t)
	a.undoStderr = `{"progress": "5s  10 entries"}` + "\nworded anyhow\n"
	a.addPass("node2", "", history.Copied)
	a.run("undo", "data").want(cli.ExitDone, "\n5s  10 entries\n").wantNot("worded anyhow")

	a.addPass("node2", "", history.Copied)
	a.onExec = func(string, []string) string { return "" }
	a.run("undo", "data").want(cli.ExitFailed, "node node2: worded anyhow")
}
