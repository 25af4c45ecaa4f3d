package plugin

import (
	"encoding/base64"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// copied is the journal of a pass that has given one file to a group.
func copied(t *testing.T, path string, group uint32) history.Journal {
	t.Helper()
	data, err := journal.Encode(perms.Change{Path: path, Inode: 7, Before: perms.Attrs{Mode: 0o644}, After: perms.Attrs{GID: group, Mode: 0o664}})
	if err != nil {
		t.Fatal(err)
	}
	return history.Journal{Location: history.Copied, Size: int64(len(data)), Copy: data}
}

func TestHistoryListsThePasses(t *testing.T) {
	a := newAPI(t)
	a.run("history", "data").want(cli.ExitDone, "No pass over claim team/data")
	a.run("history", "data", "-o", "json").want(cli.ExitDone, `"passes": []`)

	first := a.addPass("node1", "", history.Copied)
	first.Journal, first.Cause, first.Pod, first.Request, first.Changed = copied(t, "f", 100), record.CauseRequested, "notebook", hostile, 12
	first.Dropped = history.Dropped{Passes: 3, Changed: 40, First: metav1.Unix(60, 0), Last: metav1.Unix(120, 0)}
	a.addPass("node2", hostile, history.OnNode)
	a.addPass("scrapped", "", history.OnNode)
	a.addPass("node1", "", history.Copied).Undo = history.Undo{Done: true, Node: "node2", At: metav1.Unix(9, 0)}
	encoded := base64.StdEncoding.EncodeToString(a.passes[0].Journal.Copy)
	a.run("history", "data").want(cli.ExitDone, "1970-01-01 00:00:01 UTC  pass p1, the whole volume, on node node1", `Requested, request "\x1b[2J\u202e", pod notebook`,
		"12 changed", "can be undone on any node", "can be undone on node node2", "node scrapped is gone", "undone at 1970-01-01 00:00:09 UTC on node node2",
		"no longer kept: 3, from 1970-01-01 00:01:00 UTC").wantWrites()
	a.run("history", "data", "-o", "json").want(cli.ExitDone, `"changed": 12`, `"undoNode": "node2"`, `"journal": "Lost"`, `"undone": true`, `"passes": 3`).wantNot(encoded, `"copy"`)

	a.forbidden = []string{"GET " + passesPath, "GET /api/v1/persistentvolumes"}
	a.run("history", "data").want(cli.ExitFailed, "you lack a right that it takes to list the VolumeOwnershipPasses in rwx-fsgroup")
}

func TestHistorySaysWhatEachPassDidToAPath(t *testing.T) {
	a := newAPI(t)
	a.status = &record.Status{EmptyTop: emptyTop()}
	a.addPass("node1", "", history.Copied).Journal = copied(t, "ann/"+hostile, 100)
	a.addPass("node1", "ann", history.Copied).Journal = copied(t, hostile, 200)
	a.addPass("node1", "", history.Copied).Journal = copied(t, hostile, 300)
	a.addPass("node1", "bob", history.Lost)
	a.addPass("node2", "ann", history.OnNode).Journal.Size = 50
	a.excerpt = `{"changes": [{"path": "x", "before": {"mode": "0664", "gid": 200}, "after": {"mode": "0664", "gid": 400}}], "size": 50}`
	a.run("history", "data", "ann/"+hostile).want(cli.ExitDone, "0644 0:0 -> 0664 0:100", "0644 0:0 -> 0664 0:200", "0664 0:200 -> 0664 0:400").
		wantNot("0:300", "pass p3", "pass p4").wantWrites("agent-node2: history --output=json -- p5 " + hostile)
	a.run("history", "data", "ann/"+hostile, "-o", "json").want(cli.ExitDone, `"gid": 400`).wantNot(`"path": "x"`)
	a.run("history", "data", ".").want(cli.ExitDone, "0700 33:33 -> 2770 33:100").wantWrites()
	a.run("history", "data", "other").want(cli.ExitDone, `No pass that is on record has changed "other"`)

	a.run("history", "data", "bob/f").want(cli.ExitFailed, "Unread:   its journal is lost", "not every journal could be read")
	a.excerpt = `{"size": 20}`
	a.run("history", "data", "ann").want(cli.ExitFailed, "cut off after 20 of 50 bytes")
	a.excerpt = `{"error": "it is damaged"}`
	a.run("history", "data", "ann").want(cli.ExitFailed, "Unread:   it is damaged")
	a.oldAgent = "agent-node2"
	a.run("history", "data", "ann").want(cli.ExitFailed, "only on node node2, but its agent seems to be of an earlier release")
	a.passes[0].Journal.Copy = []byte("this is anything but a journal")
	a.run("history", "data", "other").want(cli.ExitFailed, "pass p1", "Unread:")
}

func TestHistoryAsksForAnEarlierReleasesJournalsByTheirScope(t *testing.T) {
	a := newAPI(t)
	a.status, a.excerpt = &record.Status{Journals: []record.LegacyJournal{{Node: "node1", Lost: true}}}, "{}"
	a.run("history", "data", "f").want(cli.ExitFailed, "could not write all of its journal").wantWrites(
		"agent-node1: history --output=json --legacy-scopes=" + storageOf("data", volumeName).Key.ID() +
			" --legacy-from=0001-01-01T00:00:00Z --legacy-until=0001-01-01T00:00:00Z -- " +
			storageOf("data", volumeName).LegacyPass("node1", "", a.status.Journals[0].Began()).Name + " f")
}
