package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// hostile clears a terminal, and reverses what follows.
const hostile = "\x1b[2J\u202e"

// notebook runs as 1000:1000 with the fsGroup 100, and mounts the claim at /data.
func notebook(edits ...func(*corev1.Pod)) corev1.Pod {
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "notebook"},
		Spec: corev1.PodSpec{
			NodeName:        "node2",
			SecurityContext: &corev1.PodSecurityContext{RunAsUser: new(int64(1000)), RunAsGroup: new(int64(1000)), FSGroup: new(int64(100))},
			Containers:      []corev1.Container{{Name: "main", VolumeMounts: []corev1.VolumeMount{{Name: "v", MountPath: "/data/"}}}},
			Volumes: []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"},
			}}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}
	for _, edit := range edits {
		edit(&pod)
	}
	return pod
}

func warned(state policy.State, cause string) *record.Status {
	warning := record.Warning{Node: "node2", Pod: "notebook", Standing: record.Standing{State: state, Cause: cause, Remedy: "Do this."}}
	return &record.Status{Warnings: []record.Warning{warning}}
}

func TestAWrongCallChangesNothing(t *testing.T) {
	a := newAPI(t)
	for call, phrase := range map[string]string{
		"status data -A": "give -n", "status -o table": "wide", "rescan team/data": "a namespace is given with -n", "rescan data --timeout 0": "--timeout",
		"explain notebook data/f": "not an absolute path", "explain notebook /data/\xff": "not UTF-8", "explain notebook /data --access all": "read or write",
		"undo data --subpath ../x": `".."`, "undo data --subpath=": "names no directory", "audit -o xml": "json or yaml",
		"undo --all data": "takes no CLAIM", "undo --all --subpath=a": "takes no CLAIM", "undo --all -n team": "whole cluster", "undo": "1 arg",
		"history data ../x": "relative to the volume's root", "history data /x": "relative to the volume's root",
		"undo data --agent-namespace=": "the name of a namespace",
	} {
		a.run(strings.Fields(call)...).want(cli.ExitWrongCall, phrase, "--help").wantWrites()
	}
}

func TestEachFlagIsOnThePluginsPage(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/kubectl-plugin.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, cmd := range NewCommand("test").Commands() {
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden && !strings.Contains(string(page), "--"+flag.Name) {
				t.Errorf("it lacks %s --%s", cmd.Name(), flag.Name)
			}
		})
	}
}

func TestStatusPutsFirstWhatNeedsAttention(t *testing.T) {
	a := newAPI(t)
	a.run("status").want(cli.ExitDone, "No claim in the namespace team")
	a.run("status", "data").want(cli.ExitDone, "has no VolumeOwnership")
	a.run("status", "typo").want(cli.ExitFailed, `"typo" not found`)

	a.status = warned(policy.GroupConflict, "it is "+hostile)
	a.status.LastPass = &record.Pass{Node: "node1", Changed: 7, LeftBy: []record.Left{{Cause: "private", Count: 2, Examples: []string{hostile}}}}
	a.status.Journals = []record.LegacyJournal{{Node: "node1"}, {Node: "node2", SubPath: "ann"}}
	table := a.run("status", "-A", "-o", "wide").want(cli.ExitDone, "NAMESPACE", "node1,node2", "team/data: GroupConflict", "Do this.").printed
	if rows := strings.Split(table, "\n"); !slices.Equal(strings.Fields(rows[1])[:4], []string{"team", "data", "False", "GroupConflict"}) || !strings.Contains(rows[2], "calm") {
		t.Errorf("the table is:\n%s", table)
	}
	a.run("status", "pvc/data").want(cli.ExitDone, "Pod notebook on node node2", "7 changed", "2 left: private", `node node2, subPath "ann"`)
	a.run("status", "data", "-o", "jsonpath={.status.lastPass.changed} changed").want(cli.ExitDone, "7 changed")
	a.run("status", "data", "--template={{.status.lastPass.changed}} in all").want(cli.ExitDone, "7 in all")

	a.forbidden = []string{"GET " + records + "/volumeownerships"}
	a.run("status", "-A").want(cli.ExitFailed, `you lack a right that it takes to list VolumeOwnerships: user "ann" cannot GET`)
}

// serveRequests has an agent answer each request at once.
func (a *api) serveRequests(pass record.Pass) {
	a.onPatch = func(annotations map[string]string) {
		a.status = &record.Status{ObservedRescan: annotations[policy.AnnotationRescan], ObservedPreview: annotations[policy.AnnotationPreview], LastPass: &pass, Preview: &pass}
	}
}

func TestRescanAsksWhereItCountsAndMountsOnlyIfItMust(t *testing.T) {
	a := newAPI(t)
	a.serveRequests(record.Pass{Changed: 3, Changes: []string{hostile}})
	a.run("rescan", "data").want(cli.ExitDone, "3 changed", "Started pod", "Removed pod").wantWrites("CREATE helper", "PATCH claim", "DELETE helper")

	a.pods = []corev1.Pod{notebook()}
	a.run("rescan", "data", "--dry-run").want(cli.ExitDone, "3 to change", policy.AnnotationPreview).wantWrites("PATCH claim")
	a.status.Completed = &record.Completed{Group: 200}
	a.run("rescan", "data").want(cli.ExitDone).wantWrites("CREATE helper", "PATCH claim", "DELETE helper")

	a.status.Completed = &record.Completed{Group: 100}
	a.pods[0].Spec.Containers[0].VolumeMounts[0].SubPath = "ann" // The rest of the volume would go unchecked.
	a.run("rescan", "data").want(cli.ExitDone).wantWrites("CREATE helper", "PATCH claim", "DELETE helper")

	a.static = true
	a.run("rescan", "data").want(cli.ExitDone).wantWrites("PATCH volume")
	a.forbidden = []string{"GET /api/v1/persistentvolumes", "PATCH /api/v1/persistentvolumes"}
	a.run("rescan", "data").want(cli.ExitFailed, "you lack a right that it takes to annotate PersistentVolume share").wantWrites()

	a.static, a.pods, a.status, a.subPaths = false, nil, nil, []record.Status{fixed("ann", 1)}
	a.run("rescan", "data").want(cli.ExitFailed, "used through subPaths").wantWrites("PATCH claim")
}

func TestRescanAsksOnTheVolumeForWhatDoesNotCountOnAClaim(t *testing.T) {
	a := newAPI(t)
	a.serveRequests(record.Pass{})
	a.pods, a.config = []corev1.Pod{notebook()}, "claimAnnotations: [preview]"
	a.run("rescan", "data").want(cli.ExitDone).wantWrites("PATCH volume")
	a.run("rescan", "data", "--dry-run").want(cli.ExitDone).wantWrites("PATCH claim")
}

func TestRescanLeavesItToTheAgentWhetherLabelsSwitchAClaimOn(t *testing.T) {
	a := newAPI(t) // It does not serve the namespace.
	a.serveRequests(record.Pass{Changed: 3})
	a.config = "mode: OptIn"
	a.run("rescan", "data").want(cli.ExitFailed, "the agent leaves").wantWrites()

	a.config += "\noverrides: [{match: {namespaceSelector: {matchLabels: {pilot: a}}}, mode: Fix}]"
	a.run("rescan", "data").want(cli.ExitDone, "3 changed")
}

func TestRescanEndsWhenItsRequestIsAnsweredOrWillNotBe(t *testing.T) {
	now, old := time.Now(), record.Pass{Result: "failed", Ended: metav1.Unix(1, 0)}
	call := rescanCall{claim: claim{Claim: &cluster.Claim{}}, id: "new", before: record.Records{{LastPass: &old}}}
	running := &record.InProgress{Rescan: "new", Node: "node1", Entries: 5000}
	refusal := *warned(policy.NeedsConsent, "it is static")
	refusal.Warnings[0].RescanRefused = true
	pausedUntil := func(end time.Duration, status *record.Status) record.Status {
		status.Completed, status.NotBefore.Requested = &record.Completed{}, record.Micro(now.Add(end))
		return *status
	}
	for name, c := range map[string]struct {
		status record.Status
		idle   time.Duration
		want   string
	}{
		"just asked":              {record.Status{ObservedRescan: "old", LastPass: &old}, 0, "Waiting for an agent"},
		"no agent":                {record.Status{ObservedRescan: "old", LastPass: &old}, answerTimeout, "no agent has taken up"},
		"running":                 {record.Status{InProgress: running, LastPass: &old}, answerTimeout, "Node node1 has checked 5000 entries"},
		"behind another pass":     {record.Status{InProgress: &record.InProgress{Rescan: "old"}}, 0, "Waiting for an earlier pass"},
		"refused by the storage":  {record.Status{InProgress: running, LastPass: &record.Pass{Result: "refused"}}, 0, "did not complete"},
		"an earlier pass fails":   {record.Status{InProgress: &record.InProgress{}, LastPass: &record.Pass{Result: "failed"}}, 0, "Waiting for an earlier pass"},
		"partial":                 {record.Status{ObservedRescan: "new", LastPass: &record.Pass{Result: "partial", Failed: 2}}, 0, "2 entries could not be changed"},
		"another node may answer": {refusal, 0, "Waiting for an agent"},
		"refused":                 {refusal, refusalTimeout, "it is static\nDo this."},
		"only worded as refused":  {*warned(policy.UpToDate, "the requested rescan cannot run: no"), warningTimeout, "Waiting for an agent"},
		"a new Warning":           {*warned(policy.NeedsConsent, "it is static"), refusalTimeout, "Waiting for an agent"},
		"a lasting Warning":       {*warned(policy.NeedsConsent, "it is static"), warningTimeout, "NeedsConsent: it is static"},
		"in a pause":              {pausedUntil(time.Hour, warned(policy.GroupConflict, "of another pod")), time.Hour, "when the pause after the last pass"},
		"just after a pause":      {pausedUntil(-time.Second, &record.Status{}), time.Hour, "Waiting for an agent"},
		"long after a pause":      {pausedUntil(-answerTimeout, &record.Status{}), time.Hour, "no agent has taken up"},
	} {
		if got := call.outcome(record.Records{c.status}, now, now.Add(-c.idle)); !strings.Contains(fmt.Sprint(got.waitingFor, got.err), c.want) {
			t.Errorf("%s: want %q, got %q and %v", name, c.want, got.waitingFor, got.err)
		}
	}
}

func TestRescanNamesClaimAnnotationsOnlyIfItCannotReadThem(t *testing.T) {
	for config, want := range map[string]bool{"": true, "mode: Fix": false} {
		a := newAPI(t)
		a.pods, a.config = []corev1.Pod{notebook()}, config
		a.serveRequests(record.Pass{})
		call := a.rescanned()
		now := time.Now()
		got := call.outcome(record.Records{{}}, now, now.Add(-answerTimeout)).err
		if !errors.Is(got, errUnanswered) || strings.Contains(got.Error(), "claimAnnotations leaves out rwx-fsgroup/rescan") != want {
			t.Errorf("with the settings %q, the error is: %v", config, got)
		}
	}
}

// rescanned returns a rescan of the claim that has run to its end, so that a test need not wait for its clock.
func (a *api) rescanned() *rescanCall {
	a.t.Helper()
	o := &options{kubectl: genericclioptions.NewConfigFlags(true), agentNamespace: cluster.AgentName}
	o.kubectl.KubeConfig = &a.kubeconfig
	cmd := &cobra.Command{}
	cmd.SetErr(io.Discard)
	var call rescanCall
	var err error
	if call.session, err = o.connect(cmd); err != nil {
		a.t.Fatal(err)
	}
	if call.claim, err = call.session.claim(a.t.Context(), "data"); err != nil {
		a.t.Fatal(err)
	}
	if _, err = call.run(a.t.Context()); err != nil {
		a.t.Fatal(err)
	}
	return &call
}

func TestTheHelperIsRemovedHoweverTheCommandEnds(t *testing.T) {
	a := newAPI(t)
	ctx, interrupt := context.WithCancel(t.Context())
	a.onCreate = interrupt
	a.runWith(ctx, nil, "rescan", "data").want(cli.ExitFailed, "interrupted", "Removed pod").wantWrites("CREATE helper", "DELETE helper")

	ctx, interrupt = context.WithCancel(t.Context())
	a.onCreate, a.onPatch = nil, func(map[string]string) { interrupt() }
	a.runWith(ctx, nil, "rescan", "data", "--timeout=90s").want(cli.ExitFailed, "interrupted").wantWrites("CREATE helper", "PATCH claim", "DELETE helper")
	if pod := a.created[1]; *pod.Spec.ActiveDeadlineSeconds > 91 || pod.Labels[cluster.HelperLabel] != "true" || pod.Spec.Containers[0].Image != "registry.example/agent:v1" {
		t.Errorf("the pod is %v", &pod)
	}

	a.helperState = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "no such image"}}
	a.run("rescan", "data", "--image=typo").want(cli.ExitFailed, "did not start: ErrImagePull: no such image").wantWrites("CREATE helper", "DELETE helper")

	a.forbidden = []string{"DELETE "}
	a.run("rescan", "data").want(cli.ExitFailed, "remove pod team/rwx-fsgroup-helper-", "cannot DELETE")
	a.forbidden = []string{"POST "}
	a.run("rescan", "data").want(cli.ExitFailed, "you lack a right that it takes to start a pod").wantWrites()
	a.run("rescan", "data", "--agent-namespace=elsewhere").want(cli.ExitFailed, "elsewhere/rwx-fsgroup-plugin", "--image").wantWrites()
}

func TestCompletionOffersNothingThatAShellWouldExpand(t *testing.T) {
	a := newAPI(t)
	a.pods = []corev1.Pod{notebook(func(pod *corev1.Pod) {
		for _, point := range []string{"/a$(id)", "/b`id`", "/c d", "/e" + hostile} {
			pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "v", MountPath: point})
		}
	})}
	if printed := a.run("__complete", "explain", "notebook", "/").printed; !strings.HasPrefix(printed, "/data\n:") {
		t.Errorf("it offers:\n%s", printed)
	}
}

// traces has the helper find a finished top, and below it the file f of root's.
func (a *api) traces(top perms.Attrs) {
	dir := perms.Entry{Attrs: top, Type: fs.ModeDir}
	printed, _ := json.Marshal(explain.Trace{
		Steps: []explain.Step{{Path: "/"}, {Path: "/data", Entry: dir}, {Path: "/data/f", Entry: perms.Entry{Attrs: perms.Attrs{Mode: 0o644}, Links: 1}}},
		End:   explain.Reached,
		Mount: explain.Mount{Point: "/data", Top: perms.Top{Attrs: top, IsDir: true, HoldsData: true}},
	})
	a.log, a.helperState = string(printed), corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}
}

func TestExplainTellsWhyTheAgentHasNotFixedIt(t *testing.T) {
	finished, closed := perms.Attrs{GID: 100, Mode: 0o2770}, perms.Attrs{Mode: 0o750}
	noFSGroup := func(pod *corev1.Pod) { pod.Spec.SecurityContext.FSGroup = nil }
	joined := func(pod *corev1.Pod) { pod.Spec.SecurityContext.SupplementalGroups = []int64{100} }
	for phrase, c := range map[string]struct {
		pod    corev1.Pod
		top    perms.Attrs
		status *record.Status
	}{
		"kubectl rwx-fsgroup rescan data -n team": {notebook(), finished, warned(policy.UpToDate, "a sample found some")},
		"Ask for a rescan":                        {notebook(noFSGroup, joined), finished, nil},
		"has no fsGroup":                          {notebook(noFSGroup), closed, nil},
		"rwx-fsgroup/group=100":                   {notebook(), perms.Attrs{GID: 200, Mode: 0o2770}, nil},
		"no agent runs on the pod's node":         {notebook(), closed, nil},
		"it is static.":                           {notebook(), closed, warned(policy.NeedsConsent, "it is static")},
		"its changes were undone":                 {notebook(), finished, &record.Status{Holds: []record.Hold{{SubPath: "f"}}}},
		"kubectl wait vown/data":                  {notebook(), finished, &record.Status{Stale: record.Stale{Token: "new", Cause: record.CauseStale}}},
	} {
		a := newAPI(t)
		a.pods, a.status, a.forbidden = []corev1.Pod{c.pod}, c.status, []string{"GET /api/v1/persistentvolumes"}
		a.traces(c.top)
		a.run("explain", "notebook", "/data/f").want(cli.ExitDone, phrase, "cannot read: the PersistentVolume").wantWrites("CREATE helper node2", "DELETE helper")
	}
}

func TestExplainJudgesByTheContainersRealIdentityAndMount(t *testing.T) {
	a := newAPI(t)
	a.traces(perms.Attrs{GID: 100, Mode: 0o2770})
	a.pods = []corev1.Pod{notebook(func(pod *corev1.Pod) {
		main := &pod.Spec.Containers[0]
		main.Env = []corev1.EnvVar{{Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}}
		main.VolumeMounts[0].SubPathExpr = "homes/$(POD)"
		main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: "/data/tmp"}, corev1.VolumeMount{Name: "v", MountPath: "/x", SubPathExpr: "$(SECRET)"})
		pod.Spec.Containers = append([]corev1.Container{{Name: "proxy"}}, pod.Spec.Containers...)
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", User: &corev1.ContainerUser{
			Linux: &corev1.LinuxContainerUser{UID: 1000, GID: 50, SupplementalGroups: []int64{50, 100, 27}},
		}}}
	})}
	a.run("explain", "pod/notebook", "/data/f").want(cli.ExitDone, "Container main of pod notebook may not", "user 1000, group 50, supplementary groups 27 100")
	spec := a.created[0].Spec
	if s := spec.SecurityContext; *s.RunAsUser != 1000 || *s.RunAsGroup != 50 || !slices.Equal(s.SupplementalGroups, []int64{27, 50, 100}) || s.FSGroup != nil ||
		spec.Containers[0].VolumeMounts[0].SubPath != "homes/notebook" {
		t.Errorf("the helper is %v", &spec)
	}

	a.run("explain", "notebook", "/data/tmp/f").want(cli.ExitFailed, `is not on a claim: pod notebook mounts those at ["/data" "/x"]`).wantWrites()
	a.run("explain", "notebook", "/database").want(cli.ExitFailed, "is not on a claim").wantWrites()
	a.run("explain", "notebook", "/x/f").want(cli.ExitFailed, "only kubelet knows").wantWrites()
	a.run("explain", "notebook", "/data/f", "-c", "typo").want(cli.ExitFailed, `no container "typo"`).wantWrites()

	a.pods[0].Status.ContainerStatuses[0].User.Linux.UID = 0
	a.run("explain", "notebook", "/data/f").want(cli.ExitDone, "may read and write", "only while it is root")
	if user := *a.created[1].Spec.SecurityContext.RunAsUser; user == 0 {
		t.Error("the helper of a root container is root")
	}
	a.pods[0].Spec.Containers[1].SecurityContext = &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
	a.run("explain", "notebook", "/data/f").want(cli.ExitDone, "without CAP_DAC_OVERRIDE")

	a.log = strings.Replace(a.log, `"Point":"/data"`, `"Point":"/"`, 1)
	a.run("explain", "notebook", "/data/f").want(cli.ExitFailed, "leads out of the mount")
	a.log = "nodeagent: " + hostile + " is not a directory"
	a.run("explain", "notebook", "/data/f").want(cli.ExitFailed, "is not a directory").wantWrites("CREATE helper node2", "DELETE helper")
}

func TestExplainDoesNotAnswerForAMountThatTheHelperLacks(t *testing.T) {
	a := newAPI(t)
	a.traces(perms.Attrs{GID: 100, Mode: 0o2770})
	a.pods = []corev1.Pod{notebook(func(pod *corev1.Pod) {
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "config", MountPath: "/data/f"})
	})}
	a.run("explain", "notebook", "/data/link-to-f").want(cli.ExitFailed, "leads out of the mount")
}

func TestExplainsHelperGetsAReadOnlyClaimReadOnly(t *testing.T) {
	a := newAPI(t)
	a.traces(perms.Attrs{GID: 100, Mode: 0o2770})
	a.pods = []corev1.Pod{notebook(func(pod *corev1.Pod) { pod.Spec.Volumes[0].PersistentVolumeClaim.ReadOnly = true })}
	a.run("explain", "notebook", "/data/f").want(cli.ExitDone)
	if spec := a.created[0].Spec; !spec.Volumes[0].PersistentVolumeClaim.ReadOnly || !spec.Containers[0].VolumeMounts[0].ReadOnly {
		t.Errorf("the helper is %v", &spec)
	}
}

func TestExplainSaysWhatItAssumes(t *testing.T) {
	a := newAPI(t)
	a.traces(perms.Attrs{GID: 100, Mode: 0o2770})
	a.pods = []corev1.Pod{notebook()}
	a.run("explain", "notebook", "/data/f", "--context=test").want(cli.ExitDone, "may not write", "Give that command the same --kubeconfig and --context")

	a.pods[0].Spec.SecurityContext.RunAsGroup = nil
	a.run("explain", "notebook", "/data/f").want(cli.ExitDone, "may not write", "sets no runAsGroup")
	a.pods[0].Spec.SecurityContext.RunAsUser = nil // The image's user may well be root.
	a.run("explain", "notebook", "/data/f", "-o", "json").want(cli.ExitDone, `"answer": "Unknown"`, "rescan data")
}

func TestAFileNameStaysTextInJSON(t *testing.T) {
	a := newAPI(t)
	a.traces(perms.Attrs{GID: 100, Mode: 0o2770})
	a.pods = []corev1.Pod{notebook()}
	a.run("explain", "notebook", "/data/é\u009b\U000e0001"+hostile, "-o", "json").want(cli.ExitDone, `"/data/é\u009b\udb40\udc01\u001b[2J\u202e"`)
}
