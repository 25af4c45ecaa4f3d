//go:build linux

package harness

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// testbed is the running cluster, apart from any test.
type testbed struct {
	Client   kubernetes.Interface
	Checkout string // the repository's root
	State    string // the test bed's state directory
}

func connect() (testbed, error) {
	bed := testbed{Checkout: os.Getenv(checkoutVariable), State: os.Getenv(insideVariable)}
	config, err := clientcmd.BuildConfigFromFlags("", bed.kubeconfig())
	if err != nil {
		return bed, err
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	bed.Client, err = kubernetes.NewForConfig(config)
	return bed, err
}

// kubeconfig is the path of the administrator's, which $KUBECONFIG names too.
func (b testbed) kubeconfig() string { return filepath.Join(b.State, "admin.conf") }

// Cluster is one test's handle on the cluster. Its methods fail the test on an
// error, but for those that return one.
type Cluster struct {
	testbed
	Namespace string // the test's own

	t       testing.TB
	names   atomic.Int64
	report  sync.Once
	restore sync.Once
	// The agent is not installed as it ships.
	agentChanged bool
	// What could keep a pod from ending, for DeletePods to lift.
	holds  []func()
	faulty []*faultfs.FS
}

// New gives the test a namespace, whose pods and claims are deleted when the test ends.
func New(t testing.TB) *Cluster {
	t.Helper()
	testenv.NeedRoot(t)
	bed, err := connect()
	c := &Cluster{testbed: bed, t: t}
	c.Must(err)

	name := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	c.Namespace = fmt.Sprintf("%.24s-%.5s", name, strings.ToLower(rand.Text()))
	_, err = c.Client.CoreV1().Namespaces().Create(c.ctx(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace}}, metav1.CreateOptions{})
	c.Must(err)
	c.cleanup(func() {
		c.DeletePods()
		c.Must(c.Client.CoreV1().PersistentVolumeClaims(c.Namespace).DeleteCollection(c.ctx(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		// That takes a hundred requests, which a cluster that ends with the run is spared.
		if os.Getenv(ownerVariable) == "" {
			c.Must(c.Client.CoreV1().Namespaces().Delete(c.ctx(), c.Namespace, metav1.DeleteOptions{}))
		}
	})
	c.Eventually("the namespace's service account", func() error {
		_, err := c.Client.CoreV1().ServiceAccounts(c.Namespace).Get(c.ctx(), "default", metav1.GetOptions{})
		return err
	})
	return c
}

// Must ends the test on an error.
func (c *Cluster) Must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// ctx outlives the test, since clean-ups use it too.
func (c *Cluster) ctx() context.Context { return context.WithoutCancel(c.t.Context()) }

func (c *Cluster) newName(kind string) string { return fmt.Sprintf("%s-%d", kind, c.names.Add(1)) }

// cleanup is t.Cleanup, but a failed test is described before anything is undone.
func (c *Cluster) cleanup(undo func()) {
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.report.Do(c.describe)
		}
		undo()
	})
}

// hold returns undo, which the end of the test calls unless the test has.
func (c *Cluster) hold(undo func()) func() {
	var once sync.Once
	release := func() { once.Do(undo) }
	c.holds = append(c.holds, release)
	c.cleanup(release)
	return release
}

// Kubectl runs kubectl in the test's namespace, and returns its standard output.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	out, err := c.TryKubectl(args...)
	c.Must(err)
	return out
}

// TryKubectl is Kubectl for a call that may fail. The error holds standard error.
func (c *Cluster) TryKubectl(args ...string) (string, error) {
	return run(c.ctx(), "", "kubectl", append([]string{"--namespace", c.Namespace}, args...)...)
}

// Apply pipes a manifest to kubectl apply, in the test's namespace.
func (c *Cluster) Apply(manifest string, flags ...string) {
	c.t.Helper()
	_, err := run(c.ctx(), manifest, "kubectl", append([]string{"--namespace", c.Namespace, "apply", "-f", "-"}, flags...)...)
	c.Must(err)
}

// Paste runs a command line as an administrator who pastes it into a shell.
func (c *Cluster) Paste(commandLine string) (string, error) {
	return run(c.ctx(), "", "bash", "-eo", "pipefail", "-c", commandLine)
}

func (c *Cluster) testbedCommand(args ...string) (string, error) {
	return run(c.ctx(), "", filepath.Join(c.Checkout, "test", "testbed", "testbed"), args...)
}

func run(ctx context.Context, stdin, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(stdin), &stdout, &stderr, Patience
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}

// describe logs what explains most failures.
func (c *Cluster) describe() {
	const mostLines = 60
	out, err := c.TryKubectl("get", "pods,pvc,events", "-o", "wide", "--request-timeout", "10s")
	c.t.Logf("namespace %s (%v):\n%s", c.Namespace, err, lastLines(out, mostLines))
	for _, node := range c.Nodes() {
		c.t.Logf("the agent on %s:\n%s", node.Name, lastLines(c.withoutOtherTests(node.Agent().Logs()), mostLines))
	}
}

// withoutOtherTests leaves out the lines of an agent's log that are about other namespaces.
func (c *Cluster) withoutOtherTests(log string) string {
	return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(log)), func(line string) bool {
		return strings.Contains(line, " namespace=") && !strings.Contains(line, c.Namespace)
	}), "")
}

func lastLines(text string, n int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "")
}
