//go:build linux

package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Agent is the agent on one node, whichever pod and process that is at the time.
type Agent struct {
	node Node
	c    *Cluster
	ip   string // the last one seen, for when the API server is away
}

// Agent returns the node's agent.
func (n Node) Agent() *Agent { return &Agent{node: n, c: n.c} }

func (b testbed) agentPod(ctx context.Context, node string) (*corev1.Pod, error) {
	list, err := b.Client.CoreV1().Pods(AgentNamespace).List(ctx, metav1.ListOptions{LabelSelector: agentSelector, FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return nil, err
	}
	for i, pod := range list.Items {
		if pod.DeletionTimestamp == nil {
			return &list.Items[i], nil
		}
	}
	return nil, errors.New("no agent pod on " + node)
}

// agentReady asks the agent itself, since kubelet's probe comes only now and then.
func (b testbed) agentReady(ctx context.Context, node string) error {
	pod, err := b.agentPod(ctx, node)
	if err != nil {
		return err
	}
	if pod.Status.Phase != corev1.PodRunning {
		return fmt.Errorf("%s is %s: %+v", pod.Name, pod.Status.Phase, pod.Status.ContainerStatuses)
	}
	status, body, err := get(ctx, pod.Status.PodIP, "/readyz")
	return errors.Join(err, Unless(status == http.StatusOK, "/readyz: %d %s", status, body))
}

// agentServes is agentReady, and also wants a gate that is on to be connected.
func (b testbed) agentServes(ctx context.Context, node string, gate Gate) error {
	if err := b.agentReady(ctx, node); err != nil || gate != GateOn {
		return err
	}
	pod, err := b.agentPod(ctx, node)
	if err != nil {
		return err
	}
	_, metrics, err := get(ctx, pod.Status.PodIP, "/metrics")
	return errors.Join(err, Unless(strings.Contains(metrics, "\nrwx_fsgroup_gate_connected 1\n"), "its gate is not connected"))
}

func get(ctx context.Context, ip, path string) (status int, body string, err error) {
	if ip == "" {
		return 0, "", errors.New("the pod has no address yet")
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+ip+":8080"+path, http.NoBody)
	if err != nil {
		return 0, "", err
	}
	// No proxy, and no idle connection for the agent to keep.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// Pod waits for the agent's pod, and returns it.
func (a *Agent) Pod() (pod *corev1.Pod) {
	a.c.t.Helper()
	a.c.Eventually("the agent's pod", func() (err error) {
		pod, err = a.c.agentPod(a.c.ctx(), a.node.Name)
		return err
	})
	a.ip = pod.Status.PodIP
	return pod
}

// AwaitReady waits until /readyz says so.
func (a *Agent) AwaitReady() {
	a.c.t.Helper()
	a.c.Eventually("the agent on "+a.node.Name, func() error { return a.c.agentReady(a.c.ctx(), a.node.Name) })
}

// Get asks the agent for a path such as /healthz. It also works while the API
// server is away, if this Agent was used before.
func (a *Agent) Get(path string) (status int, body string, err error) {
	if pod, err := a.c.agentPod(a.c.ctx(), a.node.Name); err == nil {
		a.ip = pod.Status.PodIP
	}
	return get(a.c.ctx(), a.ip, path)
}

// Metrics are values by series, as written in /metrics but without the prefix
// "rwx_fsgroup_": `passes_total{result="fixed"}`, `go_goroutines`.
type Metrics map[string]float64

// Metrics scrapes the agent.
func (a *Agent) Metrics() Metrics {
	a.c.t.Helper()
	status, body, err := a.Get("/metrics")
	a.c.Must(errors.Join(err, Unless(status == http.StatusOK, "/metrics: %d %s", status, body)))
	metrics := Metrics{}
	for line := range strings.Lines(body) {
		if space := strings.LastIndexByte(line, ' '); space > 0 && line[0] != '#' {
			metrics[strings.TrimPrefix(line[:space], "rwx_fsgroup_")], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
			a.c.Must(err)
		}
	}
	return metrics
}

// Metric is a series' sum over all agents.
func (c *Cluster) Metric(series string) (sum float64) {
	c.t.Helper()
	for _, node := range c.Nodes() {
		sum += node.Agent().Metrics()[series]
	}
	return sum
}

// Logs returns what the node's agents have written, as far as kubelet has kept it.
func (a *Agent) Logs() string { return a.node.containerLogs(AgentNamespace + "_*/*") }

// Exec runs nodeagent in the agent's pod, through kubectl exec. The error holds standard error.
func (a *Agent) Exec(args ...string) (string, error) {
	a.c.t.Helper()
	return a.c.TryKubectl(append([]string{"--namespace", AgentNamespace, "exec", a.Pod().Name, "--", "/nodeagent"}, args...)...)
}

// PID waits for the agent's process, and returns its ID in the test's /proc.
func (a *Agent) PID() (pid int) {
	a.c.t.Helper()
	a.node.needProcesses()
	a.c.Eventually("the agent's process on "+a.node.Name, func() error {
		pid = a.findProcess()
		return Unless(pid != 0, "there is none")
	})
	return pid
}

// The test's /proc holds the cluster's processes and no others.
func (a *Agent) findProcess() int {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if command, _ := os.ReadFile(dir + "/cmdline"); !bytes.HasPrefix(command, []byte("/nodeagent\x00run")) {
			continue
		}
		if cgroups, _ := os.ReadFile(dir + "/cgroup"); bytes.Contains(cgroups, []byte("/"+a.node.Name+"/kubepods")) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			return pid
		}
	}
	return 0
}

// Signal signals the agent's process. If that ends it, kubelet starts another within seconds.
func (a *Agent) Signal(signal syscall.Signal) {
	a.c.t.Helper()
	a.c.Must(syscall.Kill(a.PID(), signal))
}

// Restart ends the agent's process with the signal, and waits until the next is ready.
func (a *Agent) Restart(signal syscall.Signal) {
	a.c.t.Helper()
	old := a.PID()
	a.c.Must(syscall.Kill(old, signal))
	a.c.Eventually("a new agent process on "+a.node.Name, func() error {
		pid := a.findProcess()
		return Unless(pid != 0 && pid != old, "the old one is %d, and now there is %d", old, pid)
	})
	a.AwaitReady()
}
