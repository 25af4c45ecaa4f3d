//go:build linux && e2e

package e2e

import (
	"cmp"
	"maps"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// remedyCase is a pod of user 1000 that is denied, and a remedy that it is offered.
type remedyCase struct {
	kind policy.RemedyKind
	// reason is the Warning's, and phrase is in the remedy. The Event has the first remedy, and the record all.
	reason, phrase string
	isFirst        bool
	addressee      policy.Addressee // Tenant

	volume   harness.VolumeSpec
	pod      harness.PodSpec
	readOnly bool
	task     string
	// afterStart brings about a denial that the pod's start would cure.
	afterStart func(tenant, *workload)
	wantTop    string
}

// TakeOver needs the agents to itself, and is in TestRemediesForWhatTheSettingsLeaveWork.
func remedyCases() []remedyCase {
	const write = "echo more >>/data/file; touch /data/new"
	tree := func(lines ...string) harness.VolumeSpec { return harness.VolumeSpec{Tree: lines} }
	member, optedOut := harness.PodSpec{FSGroup: 100}, harness.PodSpec{FSGroup: 100, ChangePolicy: onRootMismatch}
	taken, private := tree("/ 2770 0:500", "file 0660 0:500"), tree("/ 0700 26:0", "file 0600 26:0")
	drifted := tree("/ "+finishedTop, "file 0644 0:0")
	// As in vmware-tanzu/velero#2023.
	const writeAll = "cd /data/db; echo more >>rows; echo more >>log; touch new"
	restored := tree("/ 2770 0:500", "db 2770 7:500", "db/rows 0660 7:500", "db/log 0644 7:500")

	return []remedyCase{
		{kind: policy.SubPath, reason: "NoAccess", phrase: "mount that as a subPath", task: "touch /data/out/new",
			volume: tree("/ 0755 0:0", "out/ 0755 1000:1000", "key 0600 0:0"), wantTop: "0755 0:0"},
		{kind: policy.Recreate, reason: "Private", phrase: "Delete the pod, and create it again", isFirst: true, task: write,
			volume: tree("/ 0755 7:0", "file 0644 0:0"), pod: member, afterStart: ownerClosesTheTop, wantTop: "2775 7:100"},
		{kind: policy.FSGroup, reason: "GroupConflict", phrase: "fsGroup to 500", isFirst: true, task: write,
			volume: taken, pod: member, wantTop: "2770 0:500"},
		{kind: policy.SupplementalGroup, reason: "NoAccess", phrase: "Add 500 to the pod's", isFirst: true, task: "cat /data/file",
			volume: taken, pod: member, readOnly: true, wantTop: "2770 0:500"},
		{kind: policy.RunAsUser, reason: "Private", phrase: "Run the pod as its owner", isFirst: true, task: write,
			volume: private, pod: member, wantTop: "0700 26:0"},
		{kind: policy.Rescan, reason: "Drifted", phrase: "Ask for a rescan", isFirst: true, task: write,
			volume: drifted, pod: optedOut, wantTop: finishedTop},
		{kind: policy.Consent, reason: "NeedsConsent", phrase: "give the agent consent", isFirst: true, addressee: policy.Admin, task: write,
			volume: harness.VolumeSpec{NFS: true, Tree: []string{"file 0644 0:0"}}, pod: member, wantTop: finishedTop},
		{kind: policy.Maintain, reason: "Drifted", phrase: "Have new files corrected", task: write,
			volume: drifted, pod: optedOut, wantTop: finishedTop},
		{kind: policy.Pin, reason: "GroupConflict", phrase: "Pin group 100", task: writeAll,
			volume: restored, pod: member, wantTop: finishedTop},
		{kind: policy.HandOver, reason: "GroupConflict", phrase: "Have the group follow each pod", task: writeAll,
			volume: restored, pod: member, wantTop: finishedTop},
		// The driver has asked that no group be applied.
		{kind: policy.Owner, reason: "NoAccess", phrase: "give user 1000", isFirst: true, addressee: policy.Admin, task: "touch /data/new",
			volume: harness.VolumeSpec{Driver: harness.NoneDriver, Tree: []string{"/ 0755 0:0"}}, pod: member, wantTop: "0755 1000:0"},
		{kind: policy.KubeletRule, reason: "Private", phrase: "as kubelet would", addressee: policy.Admin, task: write,
			volume: private, pod: member, wantTop: "2770 26:100"},
		{kind: policy.VolumeGroup, reason: "GroupConflict", phrase: "put all of the volume's pods in group 500", addressee: policy.Admin, task: write,
			volume: taken, pod: member, wantTop: "2770 0:500"},
		{kind: policy.Exclude, reason: "NoAccess", phrase: "exclude it", task: write + "; test ! -r /data/key",
			volume: tree("/ "+finishedTop, "file 0660 0:100", "key 0600 0:0"), pod: member, wantTop: finishedTop},
		{kind: policy.ByHand, reason: "Private", phrase: "As user 26", addressee: policy.FileOwner, task: "touch /data/new",
			volume: private, pod: member, wantTop: "2770 26:100"},
	}
}

func ownerClosesTheTop(u tenant, w *workload) {
	w.AwaitState(u.data, policy.UpToDate)
	// Until the agent has read the top once after a pod's start, a chmod counts as the driver's.
	askForPreview(u.Cluster, u.data, "pvc/data", "1")
	u.data.Seed("/ 0755 7:100")
	askForProbe(u.data)
}

func TestEachKindOfRemedyLetsThePodIn(t *testing.T) {
	t.Parallel()
	plugin := harness.New(t).AdminShell()
	for i, c := range remedyCases() {
		t.Run(string(c.kind), func(t *testing.T) {
			t.Parallel()
			u := newTenant(t, plugin, c.volume)
			c.pod.Node, c.pod.Mounts = u.Nodes()[i%3].Name, u.writable()
			if c.readOnly {
				c.pod.Mounts = u.readOnly()
			}
			w := u.runs(c.pod, c.task)
			if c.afterStart != nil {
				c.afterStart(u, w)
			}
			warned := w.Pod
			message := u.awaitsWarningOnPodAndClaim(warned, c.reason)
			remedy := u.data.AwaitRemedy(c.phrase)
			if c.isFirst {
				wantText(t, "the Event", message, remedy)
			}
			if got, want := addressee(remedy), cmp.Or(c.addressee, policy.Tenant); got != want {
				t.Errorf("it is for the %s, want the %s: %s", got, want, remedy)
			}
			// These two only end the Warning of a pod that can do its task.
			if c.kind != policy.SubPath && c.kind != policy.Exclude {
				w.Cannot(w.task)
			}

			u.follows(remedy, w)

			u.data.AwaitStat("/", c.wantTop)
			u.awaitsNoWarningOnRecord("")
			if w.Pod != warned {
				w.WantNoWarning()
			}
		})
	}
}

func TestRecordIsNotReadyWhileAPinLocksAnyRunningPodOut(t *testing.T) {
	t.Parallel()
	u := newTenant(t, harness.New(t).AdminShell(), harness.VolumeSpec{Tree: []string{"/ " + finishedTop, "notes 0660 0:100"}})
	var team []*workload
	for _, node := range u.Nodes() {
		team = append(team, u.runs(harness.PodSpec{Node: node.Name, FSGroup: 100, Mounts: u.writable()}, "echo more >>/data/notes"))
	}

	u.shell.Run("kubectl annotate pvc data rwx-fsgroup/group=200")

	u.data.AwaitStat("/", "2770 0:200")
	for cured, w := range team {
		status := u.data.AwaitRecord("to warn of each pod that is still locked out", func(s record.Status) bool {
			return len(s.Warnings) == len(team)-cured && !s.IsPending()
		})
		if harness.IsReady(status) || status.Group == nil || *status.Group != 200 {
			t.Errorf("want it not Ready, and with the volume's group; got %+v", status)
		}
		w.Cannot(w.task)
		u.follows(status.Remedy, w)
	}
	u.data.AwaitReady()
}

func TestUnderFileRescanMaintainAndOwnerWorkAndExplainChangesNothing(t *testing.T) {
	t.Parallel()
	u := newTenant(t, harness.New(t).AdminShell(), harness.VolumeSpec{Driver: harness.FileDriver, Tree: []string{"readme 0644 0:0"}})
	ann := u.Run(harness.PodSpec{Node: "node1", FSGroup: 100, Mounts: u.writable()})
	bob := u.Run(harness.PodSpec{Node: "node2", User: 1001, FSGroup: 100, Mounts: u.writable()})
	for _, pod := range []*harness.Pod{ann, bob} {
		pod.AwaitState(u.data, policy.UpToDate)
	}
	ann.Can("umask 022; touch /data/draft")
	before := u.data.ChangeTimes()

	explanation := u.explains(bob.Name)

	if explanation.Answer != explain.Denied || explanation.Path != "/data/draft" {
		t.Errorf("want the draft named as what denies it; got %+v", explanation)
	}
	awaitNoHelper(u.Cluster)
	if !maps.Equal(before, u.data.ChangeTimes()) {
		t.Errorf("explain has changed the volume: %q", u.data.Tree())
	}
	bob.Cannot("echo edit >>/data/draft")

	u.shell.Run(explanation.Command)
	bob.Can("echo edit >>/data/draft")

	u.shell.Run("kubectl annotate pvc data rwx-fsgroup/maintain=true")
	ann.Can("umask 022; mkdir /data/paper; touch /data/paper/intro")
	eventuallyCan(u.Cluster, bob, "echo edit >>/data/paper/intro; touch /data/paper/review")

	bob.Delete() // Either of two users could get it.
	u.shell.Run("kubectl annotate pvc data rwx-fsgroup/owner=runAsUser")
	eventuallyCan(u.Cluster, ann, "chmod g+w /data/readme /data")
	u.data.AwaitStat("/", "2770 1000:100")
	u.data.AwaitReady()
	ann.WantNoWarning()
}
