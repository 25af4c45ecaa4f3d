package plugin

import (
	"encoding/json"
	"io/fs"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func atLevel(pod *corev1.Pod) {
	pod.Spec.SecurityContext.SELinuxOptions = &corev1.SELinuxOptions{Level: "s0:c1,c2"}
	pod.Spec.SecurityContext.SELinuxChangePolicy = new(corev1.SELinuxChangePolicyRecursive)
}

func TestNoHelperHasTheVolumeRelabelled(t *testing.T) {
	inContainer := func(options corev1.SELinuxOptions) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			atLevel(pod)
			pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{SELinuxOptions: &options}
		}
	}
	for name, c := range map[string]struct {
		edit  func(*corev1.Pod)
		level string
	}{
		"a random level":            {func(*corev1.Pod) {}, ""},
		"a read-only volumeMount":   {func(pod *corev1.Pod) { pod.Spec.Containers[0].VolumeMounts[0].ReadOnly = true }, ""},
		"the pod's level":           {atLevel, "s0:c1,c2"},
		"the container's level":     {inContainer(corev1.SELinuxOptions{Level: "s0:c3,c4"}), "s0:c3,c4"},
		"a container's empty level": {inContainer(corev1.SELinuxOptions{}), "s0:c1,c2"},
	} {
		for _, command := range [][]string{{"explain", "notebook"}, {"rescan", "data"}, {"undo", "data"}} {
			t.Run(name+"/"+command[0], func(t *testing.T) {
				a := newAPI(t)
				a.seLinux, a.pods = true, []corev1.Pod{notebook(c.edit)}
				switch command[0] {
				case "explain":
					a.tracesTop(perms.Attrs{GID: 100, Mode: 0o2770})
				case "rescan":
					a.pods[0].Spec.SecurityContext.FSGroup = nil
					a.serveRequests(record.Pass{})
				case "undo":
					a.addPass("node1", "", history.OnNode)
				}

				a.run(command...).want(cli.ExitDone)

				if a.relabels > 0 {
					t.Errorf("the volume was relabelled for one of %v", a.created)
				}
				got, pods := a.created[len(a.created)-1].Spec.SecurityContext, a.pods[0].Spec.SecurityContext
				if ptr.Deref(got.SELinuxOptions, corev1.SELinuxOptions{}).Level != c.level || !ptr.Equal(got.SELinuxChangePolicy, pods.SELinuxChangePolicy) {
					t.Errorf("want the level %q and the pod's change policy, got %v", c.level, got)
				}
			})
		}
	}
}

func TestExplainMountsReadOnlyOnlyUnderSELinux(t *testing.T) {
	for _, seLinux := range []bool{false, true} {
		a := newAPI(t)
		a.seLinux, a.pods = seLinux, []corev1.Pod{notebook()}
		a.tracesTop(perms.Attrs{GID: 100, Mode: 0o2770})
		a.run("explain", "notebook").want(cli.ExitDone, "may read and write")
		spec := a.created[len(a.created)-1].Spec
		if spec.Volumes[0].PersistentVolumeClaim.ReadOnly != seLinux || slices.Contains(spec.Containers[0].Command, "--as-if-writable") != seLinux {
			t.Errorf("with SELinux %t, the helper is %v", seLinux, &spec)
		}
	}
}

func TestExplainSaysWhenTheHelpersImageIsMissing(t *testing.T) {
	a := newAPI(t)
	a.pods = []corev1.Pod{notebook()}
	a.helperState = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "no such image"}}
	a.run("explain", "notebook", "--image=typo").want(cli.ExitFailed, "did not start: ErrImagePull").wantWrites("CREATE helper node2", "DELETE helper")
}

func TestExplainIsSureOfALevelOnlyIfItsHelperSharesThePodsContext(t *testing.T) {
	a := newAPI(t)
	a.tracesTop(perms.Attrs{})
	top := explain.Step{Path: "/data", Entry: perms.Entry{Attrs: perms.Attrs{Mode: 0o777}, Type: fs.ModeDir}, Label: "system_u:object_r:container_file_t:s0:c7,c8"}
	printed, _ := json.Marshal(explain.Trace{
		Path: "/data", Context: "system_u:system_r:container_t:s0:c1,c2", Steps: []explain.Step{top}, End: explain.Reached, Mount: explain.Mount{Point: "/data"},
	})
	a.log = string(printed)
	a.pods = []corev1.Pod{notebook(atLevel)}
	a.run("explain", "notebook").want(cli.ExitDone, "notebook may not", "SELinux keeps")
	a.pods[0].Spec.SecurityContext.SELinuxOptions.Type = "spc_t"
	a.run("explain", "notebook").want(cli.ExitDone, "may or may not", "another SELinux type")
	a.pods = []corev1.Pod{notebook()}
	a.run("explain", "notebook").want(cli.ExitDone, "may or may not", "a random one")
}

func TestExplainTakesNoOtherFailureOfTheGuardForSELinux(t *testing.T) {
	for want, end := range map[string]corev1.ContainerStateTerminated{
		"status 137: OOMKilled":    {ExitCode: 137, Reason: "OOMKilled"},
		"StartError: no such file": {ExitCode: 128, Reason: "StartError", Message: "no such file"},
		"upgrade the agent":        {ExitCode: cli.ExitWrongCall, Reason: "Error"},
	} {
		a := newAPI(t)
		a.guardEnd, a.pods = end, []corev1.Pod{notebook()}
		a.tracesTop(perms.Attrs{GID: 100, Mode: 0o2770})
		a.run("explain", "notebook").want(cli.ExitFailed, want).wantWrites("CREATE helper node2", "DELETE helper")
	}
}

func TestExplainSaysToUpgradeAnAgentThatLacksAFlag(t *testing.T) {
	a := newAPI(t)
	a.pods = []corev1.Pod{notebook(atLevel)}
	a.tracesTop(perms.Attrs{})
	a.log = "nodeagent: unknown flag: --as-if-writable\n"
	a.helperState.Terminated.ExitCode = cli.ExitWrongCall
	a.run("explain", "notebook").want(cli.ExitFailed, "upgrade the agent")
}
