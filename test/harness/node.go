//go:build linux

package harness

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const controlPlane = "control-plane"

// Daemon is a program that the test bed keeps running.
type Daemon string

// Two daemons of a node, and one of the control plane.
const (
	Kubelet    Daemon = "kubelet"
	Containerd Daemon = "containerd"
	CephMDS    Daemon = "ceph-mds"
)

// Node is one of the machines node1, node2 and node3, or the Guest.
type Node struct {
	Name string

	c *Cluster
}

// Node returns the node of that name.
func (c *Cluster) Node(name string) Node { return Node{name, c} }

// Nodes returns all nodes.
func (c *Cluster) Nodes() []Node {
	var nodes []Node
	for _, name := range c.nodeNames() {
		nodes = append(nodes, c.Node(name))
	}
	return nodes
}

func (b testbed) nodeNames() []string {
	names, _ := filepath.Glob(filepath.Join(b.State, "node?"))
	for i, dir := range names {
		names[i] = filepath.Base(dir)
	}
	if b.hasGuest() {
		names = append(names, Guest)
	}
	return names
}

func (b testbed) hasGuest() bool {
	_, err := os.Stat(filepath.Join(b.State, Guest))
	return err == nil
}

func (n Node) ip() string {
	if n.Name == Guest {
		return guestIP
	}
	return "10.200.0." + strings.TrimPrefix(n.Name, "node")
}

// Process returns the node's first process, whose mounts are the node's. There is none while the node is off.
func (n Node) Process() Process {
	n.needProcesses()
	record, _ := os.ReadFile(filepath.Join(n.c.State, n.Name, "pid"))
	field, _, _ := strings.Cut(string(record), " ")
	pid, _ := strconv.Atoi(field)
	return Process{pid, n.c}
}

func (n Node) needProcesses() {
	if n.Name == Guest {
		n.c.t.Fatal("the test cannot see the guest's processes")
	}
}

// Path is where the test finds a node's file below /var/lib or /var/log. The node's mounts do not show there.
func (n Node) Path(path string) string {
	if n.Name == Guest && !strings.HasPrefix(path, "/var/log/") {
		n.c.t.Fatalf("the test cannot see the guest's %s", path)
	}
	return filepath.Join(n.c.State, n.Name, strings.Replace(path, "/var/", "var-", 1))
}

// Exec runs a bash script on the node, as root. The error holds standard error.
func (n Node) Exec(script string) (string, error) {
	return n.c.testbedCommand("enter", n.Name, "bash", "-eo", "pipefail", "-c", script)
}

// MountTable returns the node's mountinfo, which is empty while the node is off.
func (n Node) MountTable() string {
	if n.Name == Guest {
		table, err := n.c.testbedCommand("enter", Guest, "cat", "/proc/self/mountinfo")
		n.c.Must(err)
		return table
	}
	table, _ := os.ReadFile(n.Process().Path("mountinfo"))
	return string(table)
}

// Stop ends one of the node's daemons with SIGTERM. Calling start, or the end of
// the test, starts it again and waits until it listens.
func (n Node) Stop(daemon Daemon) (start func()) {
	n.c.t.Helper()
	return n.c.disturb("stop", "start", []string{n.Name, string(daemon)}, func() { n.awaitDaemon(daemon) })
}

// Restart stops and starts one of the node's daemons.
func (n Node) Restart(daemon Daemon) {
	n.c.t.Helper()
	n.Stop(daemon)()
}

func (n Node) awaitDaemon(daemon Daemon) {
	n.c.t.Helper()
	n.c.Eventually(fmt.Sprint(daemon, " on ", n.Name), func() error {
		if daemon == Kubelet {
			conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(n.c.ctx(), "tcp", n.ip()+":10250")
			if err != nil {
				return err
			}
			return conn.Close()
		}
		_, err := n.Exec("ctr version")
		return err
	})
}

// PowerOff kills every process of the node, and keeps its disk. Calling boot, or
// the end of the test, starts it again and waits for its agent.
func (n Node) PowerOff() (boot func()) {
	n.c.t.Helper()
	return n.c.disturb("stop", "start", []string{controlPlane, n.Name}, n.awaitReady)
}

// Remove ends the node's kubelet and agent, and deletes the agent's state directory and the Node.
// The end of the test has kubelet register it again. Unlike PowerOff it spares the CephFS client,
// for whose capabilities other nodes would wait a minute.
func (n Node) Remove() {
	c := n.c
	c.t.Helper()
	agent := n.Agent().PID()
	c.disturb("stop", "start", []string{n.Name, string(Kubelet)}, n.awaitReady)
	c.Must(syscall.Kill(agent, syscall.SIGKILL))
	c.Must(os.RemoveAll(n.Path("/var/lib/" + agentName)))
	c.Must(c.Client.CoreV1().Nodes().Delete(c.ctx(), n.Name, metav1.DeleteOptions{}))
}

func (n Node) awaitReady() {
	n.c.t.Helper()
	n.Agent().AwaitReady()
	n.c.Eventually(n.Name+" to be ready", func() error {
		node, err := n.c.Client.CoreV1().Nodes().Get(n.c.ctx(), n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
				return fmt.Errorf("it is not: %s", condition.Message)
			}
		}
		return Unless(len(node.Spec.Taints) == 0, "it has the taints %v", node.Spec.Taints)
	})
}

// StopAPIServer kills the API server. Calling start, or the end of the test,
// starts it again and waits until it is ready.
func (c *Cluster) StopAPIServer() (start func()) {
	c.t.Helper()
	return c.disturb("stop", "start", []string{controlPlane, "kube-apiserver"}, func() {
		c.Eventually("the API server", func() error {
			return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(c.ctx()).Error()
		})
		// These would otherwise sleep through their back-off, in the next test's time.
		for _, controller := range []string{"kube-controller-manager", "kube-scheduler"} {
			c.disturb("stop", "start", []string{controlPlane, controller}, func() {})()
		}
	})
}

// Pause sends SIGSTOP to a daemon of the control plane, until resume or the end of the test.
func (c *Cluster) Pause(daemon Daemon) (resume func()) {
	c.t.Helper()
	return c.disturb("pause", "resume", []string{controlPlane, string(daemon)}, func() {})
}

func (c *Cluster) disturb(verb, opposite string, target []string, await func()) (undo func()) {
	c.t.Helper()
	_, err := c.testbedCommand(append([]string{verb}, target...)...)
	c.Must(err)
	return c.hold(func() {
		_, err := c.testbedCommand(append([]string{opposite}, target...)...)
		c.Must(err)
		await()
	})
}
