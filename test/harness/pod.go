//go:build linux

package harness

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

// Pod is a pod in the test's namespace.
type Pod struct {
	Name string
	UID  types.UID
	Node Node

	c *Cluster
}

// Start creates a pod, and does not wait for it.
func (c *Cluster) Start(spec PodSpec) *Pod {
	c.t.Helper()
	pod, err := c.Client.CoreV1().Pods(c.Namespace).Create(c.ctx(), c.Build(spec), metav1.CreateOptions{})
	c.Must(err)
	return c.podOf(pod)
}

// Run creates a pod, and waits until its script has succeeded.
func (c *Cluster) Run(spec PodSpec) *Pod {
	c.t.Helper()
	pod := c.Start(spec)
	pod.AwaitSuccess()
	return pod
}

// Pods lists the pods that match a label selector, such as "job-name=train".
func (c *Cluster) Pods(selector string) []*Pod {
	c.t.Helper()
	list, err := c.Client.CoreV1().Pods(c.Namespace).List(c.ctx(), metav1.ListOptions{LabelSelector: selector})
	c.Must(err)
	pods := make([]*Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = c.podOf(&list.Items[i])
	}
	return pods
}

// Pod returns a pod that something else has created, such as a manifest.
func (c *Cluster) Pod(name string) *Pod {
	c.t.Helper()
	return c.podOf((&Pod{Name: name, c: c}).Get())
}

func (c *Cluster) podOf(pod *corev1.Pod) *Pod {
	return &Pod{Name: pod.Name, UID: pod.UID, Node: c.Node(pod.Spec.NodeName), c: c}
}

// Get returns the pod as the API server has it now.
func (p *Pod) Get() *corev1.Pod {
	p.c.t.Helper()
	pod, err := p.c.Client.CoreV1().Pods(p.c.Namespace).Get(p.c.ctx(), p.Name, metav1.GetOptions{})
	p.c.Must(err)
	return pod
}

// AwaitEnd waits until the script has ended, and tells whether it succeeded.
func (p *Pod) AwaitEnd() (succeeded bool) {
	p.c.t.Helper()
	p.c.Eventually("the script of "+p.Name+" to end", func() error {
		pod, err := p.c.Client.CoreV1().Pods(p.c.Namespace).Get(p.c.ctx(), p.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		phase := pod.Status.Phase
		p.Node.Name = pod.Spec.NodeName // The scheduler may have chosen it since.
		succeeded = phase == corev1.PodSucceeded || phase == corev1.PodRunning && strings.Contains(p.rawLogs(), scriptDone)
		return Unless(succeeded || phase == corev1.PodFailed, "the pod is %s", phase)
	})
	return succeeded
}

// AwaitSuccess waits until the script has succeeded, and returns its output.
func (p *Pod) AwaitSuccess() string {
	p.c.t.Helper()
	if !p.AwaitEnd() {
		p.c.t.Fatalf("pod %s failed: %s %s", p.Name, p.Logs(), p.Get().Status.Message)
	}
	return p.Logs()
}

// WasHeld tells whether the gate has turned back one of the containers of a pod that has started since.
func (p *Pod) WasHeld() bool {
	p.c.t.Helper()
	// Kubelet's Event may be late, and its own retry may come before the release.
	_, released := p.Get().Annotations[cluster.ReleasedAnnotation]
	return released || len(p.failures().Containing(agentName+": ")) > 0
}

// WasHeldForAPass leaves out a hold for the check alone, which any busy node may cause.
func (p *Pod) WasHeldForAPass() bool {
	p.c.t.Helper()
	return len(p.failures().Containing("setting group")) > 0
}

func (p *Pod) failures() Events {
	p.c.t.Helper()
	events, err := p.c.Client.CoreV1().Events(p.c.Namespace).List(p.c.ctx(), metav1.ListOptions{FieldSelector: "reason=Failed,involvedObject.uid=" + string(p.UID)})
	p.c.Must(err)
	return events.Items
}

// Logs returns the output of the container "main" so far.
func (p *Pod) Logs() string { return strings.Replace(p.rawLogs(), scriptDone, "", 1) }

func (p *Pod) rawLogs() string {
	return p.Node.containerLogs(p.c.Namespace + "_" + p.Name + "_" + string(p.UID) + "/main")
}

// Exec runs a script in the container "main". The error holds standard error.
func (p *Pod) Exec(script string) (string, error) {
	return p.c.TryKubectl("exec", p.Name, "-c", "main", "--", "sh", "-ec", script)
}

// VolumeDir holds the vol_data.json of a CSI volume, and the directory that it is mounted on.
func (p *Pod) VolumeDir(v *Volume) string {
	return filepath.Join(p.Node.Path(PodsDir), string(p.UID), "volumes", "kubernetes.io~csi", v.PV)
}

// AwaitHeld waits until the driver has stopped at Volume.HoldMount.
func (p *Pod) AwaitHeld(v *Volume) {
	p.c.t.Helper()
	p.c.Eventually("the driver to reach "+v.Claim, func() error {
		_, err := os.Stat(filepath.Join(p.VolumeDir(v), "mount"))
		return err
	})
}

// Mounted tells whether any of the pod's volumes is mounted on its node.
func (p *Pod) Mounted() bool { return strings.Contains(p.Node.MountTable(), string(p.UID)) }

// BusyUnmounts counts the driver's unmounts for this pod that failed with EBUSY.
func (p *Pod) BusyUnmounts() (count int) {
	p.c.t.Helper()
	log, err := os.ReadFile(filepath.Join(p.c.State, p.Node.Name, "log", "testcsi.log"))
	p.c.Must(err)
	for line := range strings.Lines(string(log)) {
		if strings.Contains(line, string(p.UID)) && strings.Contains(line, "device or resource busy") {
			count++
		}
	}
	return count
}

// StartDelete deletes the pod, and does not wait.
func (p *Pod) StartDelete() {
	p.c.t.Helper()
	if err := p.c.Client.CoreV1().Pods(p.c.Namespace).Delete(p.c.ctx(), p.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		p.c.Must(err)
	}
}

// Delete deletes the pod, and waits until it is gone and its volumes are unmounted.
func (p *Pod) Delete() {
	p.c.t.Helper()
	p.StartDelete()
	p.c.Eventually("pod "+p.Name+" to go", func() error {
		_, err := p.c.Client.CoreV1().Pods(p.c.Namespace).Get(p.c.ctx(), p.Name, metav1.GetOptions{})
		return Unless(apierrors.IsNotFound(err) && !p.Mounted(), "it is still there (%v)", err)
	})
}

// DeletePods clears the test's faults and holds, deletes its workloads and pods, and
// waits until their volumes are unmounted. It is also done when the test ends.
func (c *Cluster) DeletePods() {
	c.t.Helper()
	for _, release := range c.holds {
		release()
	}
	for _, fs := range c.faulty {
		_, _ = fs.Set(faultfs.Faults{}), fs.Resume() // The test may have closed it.
	}
	now := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	c.Must(c.Client.BatchV1().Jobs(c.Namespace).DeleteCollection(c.ctx(), now, metav1.ListOptions{}))
	c.Must(c.Client.AppsV1().StatefulSets(c.Namespace).DeleteCollection(c.ctx(), now, metav1.ListOptions{}))
	pods := c.Pods("")
	c.Must(c.Client.CoreV1().Pods(c.Namespace).DeleteCollection(c.ctx(), now, metav1.ListOptions{}))
	c.Eventually("the test's pods to go", func() error {
		left := len(c.Pods(""))
		return Unless(left == 0 && !slices.ContainsFunc(pods, (*Pod).Mounted), "%d remain, or a volume is still mounted", left)
	})
}

// containerLogs reads a container's output from the node's disk, so that it
// works while kubelet or the API server is away. It spans restarts.
func (n Node) containerLogs(pattern string) string {
	files, _ := filepath.Glob(n.Path("/var/log/pods/" + pattern + "/*.log"))
	modified := func(path string) int64 {
		info, err := os.Stat(path)
		if err != nil {
			return 0
		}
		return info.ModTime().UnixNano()
	}
	slices.SortFunc(files, func(a, b string) int { return int(modified(a) - modified(b)) })
	var logs strings.Builder
	for _, file := range files {
		data, _ := os.ReadFile(file) // Kubelet deletes old ones.
		for line := range strings.Lines(string(data)) {
			// TIME STREAM F|P TEXT, where P marks a part of a line.
			if fields := strings.SplitN(line, " ", 4); len(fields) == 4 && fields[2] == "F" {
				logs.WriteString(fields[3])
			} else if len(fields) == 4 {
				logs.WriteString(strings.TrimSuffix(fields[3], "\n"))
			}
		}
	}
	return logs.String()
}
