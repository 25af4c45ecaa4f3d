package plugin

import (
	"encoding/json"
	"io/fs"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// tracesTop has the helper end at the top of /data.
func (a *api) tracesTop(top perms.Attrs) {
	printed, _ := json.Marshal(explain.Trace{
		Path: "/data", Steps: []explain.Step{{Path: "/data", Entry: perms.Entry{Attrs: top, Type: fs.ModeDir}}}, End: explain.Reached,
		Mount: explain.Mount{Point: "/data", Top: perms.Top{Attrs: top, IsDir: true, HoldsData: true}},
	})
	a.log, a.helperState = string(printed), corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}
}

func withEnv(pairs ...string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		for pair := range slices.Chunk(pairs, 2) {
			pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: pair[0], Value: pair[1]})
		}
	}
}

func TestExplainNeedsNoPathAndWritesNothingButItsPod(t *testing.T) {
	a := newAPI(t)
	a.tracesTop(perms.Attrs{GID: 100, Mode: 0o2770})
	a.pods = []corev1.Pod{notebook(func(pod *corev1.Pod) {
		twin := pod.Spec.Containers[0]
		twin.Name = "twin"
		pod.Spec.Containers = append(pod.Spec.Containers, twin)
	})}
	a.run("explain", "notebook").want(cli.ExitDone, `may read and write "/data"`).wantWrites("CREATE helper node2", "DELETE helper")
	if helper := &a.created[0]; !slices.Contains(helper.Spec.Containers[0].Command, "--survey") || !cluster.NewPod(helper).OnlyLooks {
		t.Errorf("the helper is %v", helper)
	}
}

func TestExplainTakesAWorkloadsNewestPodInTrouble(t *testing.T) {
	a := newAPI(t)
	a.tracesTop(perms.Attrs{GID: 100, Mode: 0o2770})
	for i, p := range []struct {
		name, app string
		phase     corev1.PodPhase
	}{
		{"web-1", "web", corev1.PodRunning}, {"train-1", "train", corev1.PodFailed}, {"train-2", "train", corev1.PodFailed}, {"train-3", "train", corev1.PodSucceeded},
	} {
		a.pods = append(a.pods, notebook(func(pod *corev1.Pod) {
			pod.Name, pod.Labels, pod.Status.Phase = p.name, map[string]string{"app": p.app}, p.phase
			pod.CreationTimestamp = metav1.NewTime(time.Unix(int64(1000+i), 0))
		}))
	}
	a.run("explain", "job/train").want(cli.ExitDone, "of pod train-2 may")
	a.run("explain", "deployment/web").want(cli.ExitDone, "of pod web-1 may")
	a.run("explain", "job/typo").want(cli.ExitFailed, "cannot read job team/typo").wantWrites()
	a.pods = nil
	a.run("explain", "job/train").want(cli.ExitFailed, "has no pod").wantWrites()
}

func TestExplainNamesPostgreSQLsDemand(t *testing.T) {
	a := newAPI(t)
	a.pods = []corev1.Pod{notebook(withEnv("PGDATA", "/data"))}
	a.tracesTop(perms.Attrs{GID: 100, Mode: 0o2770})
	a.run("explain", "notebook").want(cli.ExitDone, `does not own "/data"`, "PostgreSQL demands ownership",
		"\n    kubectl annotate pvc data -n team --overwrite rwx-fsgroup/owner=runAsUser\n")
	a.tracesTop(perms.Attrs{UID: 1000, GID: 100, Mode: 0o700})
	a.run("explain", "notebook").want(cli.ExitDone, "may read and write")
}

func TestExplainNamesAnImageThatDropsFromRoot(t *testing.T) {
	asRoot := func(pod *corev1.Pod) { pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(0))} }
	asImage := func(pod *corev1.Pod) { pod.Spec.SecurityContext = nil }
	const pin = "\n    kubectl annotate pvc data -n team --overwrite rwx-fsgroup/group="
	a := newAPI(t)
	a.tracesTop(perms.Attrs{Mode: 0o755})
	for _, start := range []func(*corev1.Pod){asRoot, asImage} {
		a.pods = []corev1.Pod{notebook(start, withEnv("PUID", "1000", "PGID", "911"))}
		a.run("explain", "notebook").want(cli.ExitDone, "only while it is root", "drops to user 1000, group 911", pin+"911\n")
		a.pods = []corev1.Pod{notebook(start)}
		a.run("explain", "notebook", "/data").want(cli.ExitDone, "only while it is root", "The group is a guess", pin+"1000\n")
	}
	a.tracesTop(perms.Attrs{GID: 911, Mode: 0o2775})
	a.pods = []corev1.Pod{notebook(asRoot, withEnv("PUID", "1000", "PGID", "911"))}
	a.run("explain", "notebook", "-o", "json").want(cli.ExitDone, `"answer": "Allowed"`)
}
