package plugin

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// fixed is the record of a completed pass on node1. The more it changed, the later it was.
func fixed(subPath string, changed int64) record.Status {
	at := metav1.Unix(changed, 0)
	return record.Status{
		SubPath: subPath, Completed: &record.Completed{Group: 100, At: record.Micro(at.Time)},
		LastPass: &record.Pass{Node: "node1", SubPath: subPath, Group: 100, Result: "fixed", Changed: changed, Started: at, Ended: at},
		Journals: []record.LegacyJournal{{Node: "node1", SubPath: subPath, Since: new(record.Micro(at.Time))}},
	}
}

func answered(status record.Status, annotations map[string]string) record.Status {
	status.ObservedRescan, status.ObservedPreview = annotations[policy.AnnotationRescan], annotations[policy.AnnotationPreview]
	status.Preview = status.LastPass
	return status
}

// home is a pod that mounts the subPath of its own name.
func home(name string) corev1.Pod {
	return notebook(func(pod *corev1.Pod) {
		main := &pod.Spec.Containers[0]
		main.Env = []corev1.EnvVar{{Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}}
		pod.Name, main.VolumeMounts[0].SubPathExpr = name, "$(POD)"
	})
}

func recordName(subPath string) string {
	return record.RefOf(&cluster.Claim{Name: "data"}, subPath).ObjectName()
}

func TestStatusCombinesAClaimsSubPaths(t *testing.T) {
	a := newAPI(t)
	a.subPaths = []record.Status{fixed("ann", 1), fixed("bob", 7), fixed("carol", 3)}
	wantRow := func(cells ...string) {
		t.Helper()
		table, _, _ := strings.Cut(a.run("status").want(cli.ExitDone).printed, "\n\n")
		rows := strings.Split(strings.TrimSpace(table), "\n")
		matches := func(row string) bool { return slices.Equal(strings.Fields(row)[:len(cells)], cells) }
		if len(rows) != 3 || !slices.ContainsFunc(rows, matches) {
			t.Errorf("want a header, the claim calm and %q, got:\n%s", cells, table)
		}
	}
	wantRow("data", "True", "UpToDate", "100")
	a.run("status", "data", "-o", "jsonpath={.metadata.name} {.status.state} {.status.lastPass.changed}.").want(cli.ExitDone, "data UpToDate 7.")
	a.run("status", "data", "-o", "json").want(cli.ExitDone, `"kind": "VolumeOwnership"`, `"subPath": "carol"`)
	a.run("status", "-o", "jsonpath=[{.items[*].metadata.name}]").want(cli.ExitDone, "[calm data]")

	a.subPaths[0].Undone = true // A pass over the whole volume ends the hold, and leaves this.
	wantRow("data", "True", "UpToDate")
	a.status = &record.Status{Holds: []record.Hold{{SubPath: "ann"}}}
	wantRow("data", "True", "Disabled")
	a.subPaths[1].InProgress = &record.InProgress{Group: 100, Cause: record.CauseRequested}
	wantRow("data", "False", "Fixing")
	a.subPaths[2].Warnings = warned(policy.Refused, "root is squashed").Warnings
	wantRow("data", "False", "Refused")
	a.run("status", "data").want(cli.ExitDone, `Cause:    subPath "carol": root is squashed`, `subPath "ann": Disabled`, `subPath "bob": Fixing, group 100`,
		`Pod notebook on node node2, in subPath "carol": Refused`, `node node1, subPath "bob"`)
}

func TestStatusReadsAnOlderAgentsRecord(t *testing.T) {
	a := newAPI(t)
	a.status = &record.Status{LastPass: fixed("ann", 7).LastPass, Legacy: record.Legacy{
		Served:   []record.LegacyServed{{SubPath: "ann", Group: new(uint32(100))}},
		SubPaths: []record.LegacyScope{{SubPath: "bob", Warnings: warned(policy.GroupConflict, "it is taken").Warnings}},
	}}
	a.run("status", "data").want(cli.ExitDone, "Ready:    False", `subPath "ann": UpToDate`, `subPath "bob": GroupConflict`, "7 changed")
}

func TestAnUnreadableRecordIsAnErrorThatNamesIt(t *testing.T) {
	for _, name := range []string{"data", recordName("ann")} {
		a := newAPI(t)
		a.status, a.subPaths, a.unreadable = new(fixed("", 1)), []record.Status{fixed("ann", 2)}, name
		for _, call := range []string{"status data", "status data -o json", "rescan data", "undo data"} {
			a.run(strings.Fields(call)...).want(cli.ExitFailed, name+" is unreadable").wantWrites()
		}
		a.run("status").want(cli.ExitFailed, name+" is unreadable", "calm")
	}
}

func TestARecordsTextIsPrintedAsText(t *testing.T) {
	a := newAPI(t)
	a.pods, a.status = []corev1.Pod{notebook()}, warned(hostile, "")
	a.status.Journals = []record.LegacyJournal{{Node: hostile}}
	for _, format := range []string{"wide", "json", "yaml", "jsonpath={.status.journals[0].node}"} {
		a.run("status", "data", "-o", format).want(cli.ExitDone, "[2J")
	}
	a.run("status", "-o", "wide").want(cli.ExitDone, `\x1b[2J\u202e`)
	a.serveRequests(record.Pass{Node: hostile})
	a.run("rescan", "data", "-o", "yaml").want(cli.ExitDone, "[2J")
}

func TestRescanWaitsForEachMountedSubPathAndSumsThem(t *testing.T) {
	for _, flag := range []string{"--dry-run=false", "--dry-run"} {
		a := newAPI(t)
		a.pods, a.subPaths = []corev1.Pod{home("ann"), home("bob")}, []record.Status{fixed("ann", 1), fixed("unmounted", 50)}
		a.onPatch = func(annotations map[string]string) {
			a.subPaths[0] = answered(fixed("ann", 3), annotations)
			lists := 0
			a.onList = func() {
				if lists++; lists == 2 {
					a.subPaths = append(a.subPaths, answered(fixed("bob", 4), annotations))
				}
			}
		}
		a.run("rescan", "data", flag, "--timeout=20s").want(cli.ExitDone, "1 of 2 scopes to go", ": 2 scopes", "  7 ").wantWrites("PATCH claim")
	}
}

func TestAPassOverTheWholeVolumeAnswersForItsSubPaths(t *testing.T) {
	a := newAPI(t)
	a.pods, a.subPaths = []corev1.Pod{notebook(), home("ann")}, []record.Status{fixed("ann", 50)}
	a.serveRequests(record.Pass{Changed: 3})
	a.run("rescan", "data", "--timeout=20s").want(cli.ExitDone, "Rescanned: the whole volume", "  3 changed")
}

func TestRescanNamesTheSubPathThatFallsShort(t *testing.T) {
	a := newAPI(t)
	a.pods = []corev1.Pod{home("ann"), home("bob")}
	a.onPatch = func(annotations map[string]string) {
		refused := fixed("bob", 0)
		refused.LastPass.Result, refused.LastPass.Message = "refused", "nothing would change"
		a.subPaths = []record.Status{answered(fixed("ann", 3), annotations), answered(refused, annotations)}
	}
	a.run("rescan", "data", "--dry-run", "--timeout=20s").want(cli.ExitFailed, "3 to change", `subPath "bob": nothing would change`)
}

func TestRescanDoesNotWaitForASubPathThatNoAgentWillReach(t *testing.T) {
	a := newAPI(t)
	noGroup := home("carol")
	noGroup.Spec.SecurityContext.FSGroup = nil
	a.pods = []corev1.Pod{home("ann"), home("bob"), noGroup}
	a.serveRequests(record.Pass{})
	call := a.rescanned()
	records, now := record.Records{{}, answered(fixed("ann", 3), map[string]string{policy.AnnotationRescan: call.id})}, time.Now()
	if got := call.outcome(records, now, now); !strings.Contains(got.waitingFor, "1 of 2") {
		t.Errorf("while bob's pod runs, the outcome is %+v", got)
	}
	if got := call.outcome(records, now, now.Add(-answerTimeout)); got.err == nil || !strings.Contains(got.err.Error(), `request for subPath "bob"`) {
		t.Errorf("with no agent for bob, the outcome is %+v", got)
	}

	a.pods, call.mounted.listedAt = []corev1.Pod{home("ann"), home("newcomer")}, now.Add(-podListPeriod)
	if err := call.dropUnmounted(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got := call.outcome(records, now, now); got.waitingFor != "" || got.err != nil || got.pass.Changed != 3 {
		t.Errorf("once bob's pod has left, the outcome is %+v", got)
	}
}

func TestExplainNamesTheSubPathsOwnRecord(t *testing.T) {
	a := newAPI(t)
	a.traces(perms.Attrs{GID: 100, Mode: 0o2770})
	a.pods, a.subPaths = []corev1.Pod{home("ann")}, []record.Status{{SubPath: "ann", InProgress: &record.InProgress{Cause: record.CauseFirstPass}}}
	a.run("explain", "ann", "/data/f").want(cli.ExitDone, "kubectl wait vown/"+recordName("ann")+" ")
}

func TestStatusShowsOtherRemediesAndAFailedPod(t *testing.T) {
	a := newAPI(t)
	a.status = warned(policy.ReadOnly, "it cannot read the model")
	warning := &a.status.Warnings[0]
	warning.Reason, warning.FailedAs, warning.OtherRemedies = policy.NoAccess, "1a2b", []string{"Do that.", "Ask an admin."}
	printed := a.run("status", "data").want(cli.ExitDone, "State:    NoAccess", "Cause:    pod notebook has failed: it cannot read the model",
		"Remedy:   Do this.\nOr:       Do that.\nOr:       Ask an admin.", "Failed pod notebook on node node2, in the whole volume: NoAccess").printed
	if strings.Count(printed, "Do that.") != 1 {
		t.Errorf("the remedies are repeated:\n%s", printed)
	}
	if list := a.run("status").want(cli.ExitDone, "Do this.").printed; strings.Contains(list, "Do that.") {
		t.Errorf("the list has more than the first remedy:\n%s", list)
	}
}

func TestStatusNamesAStateAsTheRecordDoes(t *testing.T) {
	drifted := warned(policy.UpToDate, "a file denies it")
	drifted.Warnings[0].Reason = policy.Drifted
	for name, status := range map[string]*record.Status{
		"Drifted": drifted, "GroupConflict": warned(policy.GroupConflict, "it is taken"),
		"UndoIncomplete": {IncompleteUndos: []record.IncompleteUndo{{Node: "node1"}}},
	} {
		a := newAPI(t)
		a.status = &record.Records{*status}.Summarized(&cluster.Claim{Namespace: "team", Name: "data"}, metav1.Now().Time)[0]
		a.run("status", "data", "-o", "jsonpath=[{.status.state}]").want(cli.ExitDone, "["+name+"]")
		a.run("status", "data").want(cli.ExitDone, "State:    "+name+"\n")
		a.run("status").want(cli.ExitDone, "/data: "+name+"\n")
	}
}
