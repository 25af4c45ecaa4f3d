//go:build linux

package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

const (
	// AgentNamespace is where the manifest puts the agent.
	AgentNamespace = agentName

	agentName     = "rwx-fsgroup"
	agentSelector = "app.kubernetes.io/name=" + agentName
	configKey     = "config.yaml"
)

// Gate is how an installation's gate differs from the manifest's.
type Gate int

const (
	// GateOn is as it ships. Install waits until it is connected on every node.
	GateOn Gate = iota
	// GateOff gives the agent no socket, as the chart's gate.enabled=false does.
	GateOff
	// GateWithoutSocket leaves the socket's directory empty, as on a node without NRI.
	GateWithoutSocket
)

// Install says how an installation differs from deploy/daemonset.yaml.
type Install struct {
	Config   string   // replaces config.yaml
	Args     []string // added to the container's
	Gate     Gate
	Edit     func(*appsv1.DaemonSet)
	NotReady bool // wait only until the pods exist
}

// Install replaces the agents with new ones, and waits until they are ready.
// The end of the test brings back the manifest as it ships.
func (c *Cluster) Install(how Install) {
	c.t.Helper()
	c.restoreAgentAtEnd()
	ctx, cancel := context.WithTimeout(c.ctx(), c.patience())
	defer cancel()
	c.Must(c.install(ctx, how))
	c.agentChanged = how.Config != "" || how.Args != nil || how.Gate != GateOn || how.Edit != nil
}

// StopAgents leaves the nodes without an agent, until Install or the end of the test.
func (c *Cluster) StopAgents() {
	c.t.Helper()
	c.Install(Install{NotReady: true, Edit: func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.NodeSelector = map[string]string{"no-node": "has-this"}
	}})
}

// Uninstall deletes all that the manifest holds, until Install or the end of the test.
func (c *Cluster) Uninstall() {
	c.t.Helper()
	c.restoreAgentAtEnd()
	_, err := run(c.ctx(), "", "kubectl", "delete", "--ignore-not-found", "-f", c.manifestPath())
	c.Must(err)
}

// restoreAgentAtEnd installs the manifest afresh when the test ends.
func (c *Cluster) restoreAgentAtEnd() {
	c.agentChanged = true
	c.restore.Do(func() {
		c.cleanup(func() {
			c.DeletePods()
			if !c.agentChanged {
				return
			}
			ctx, cancel := context.WithTimeout(c.ctx(), c.patience())
			defer cancel()
			c.Must(c.install(ctx, Install{}))
		})
	})
}

// SetConfig edits the live ConfigMap, and waits until kubelet has put the new
// file in each agent's pod. The agents may not have read it yet.
func (c *Cluster) SetConfig(config string) {
	c.t.Helper()
	c.restoreAgentAtEnd()
	configMaps := c.Client.CoreV1().ConfigMaps(AgentNamespace)
	configMap, err := configMaps.Get(c.ctx(), agentName, metav1.GetOptions{})
	c.Must(err)
	configMap.Data[configKey] = config
	_, err = configMaps.Update(c.ctx(), configMap, metav1.UpdateOptions{})
	c.Must(err)
	for _, node := range c.Nodes() {
		pod := node.Agent().Pod()
		c.Eventually("the new config on "+node.Name, func() error {
			files, _ := filepath.Glob(node.Path(PodsDir + "/" + string(pod.UID) + "/volumes/kubernetes.io~configmap/*/" + configKey))
			for _, file := range files {
				if data, err := os.ReadFile(file); err == nil && string(data) == config {
					return nil
				}
			}
			// Any change to the pod makes kubelet look now, rather than within a minute.
			_, err := c.Client.CoreV1().Pods(AgentNamespace).Patch(c.ctx(), pod.Name, types.MergePatchType,
				annotationPatch("nudge", time.Now().Format(time.TimeOnly)), metav1.PatchOptions{})
			return errors.Join(errors.New("it has the old one"), err)
		})
	}
}

func (b testbed) manifestPath() string { return filepath.Join(b.Checkout, "deploy", "daemonset.yaml") }

func (b testbed) install(ctx context.Context, how Install) error {
	manifest, err := b.render(how)
	if err != nil {
		return err
	}
	applied, err := run(ctx, manifest, "kubectl", "apply", "--validate=false", "-f", "-")
	if err != nil {
		return fmt.Errorf("applying the manifest: %v", err) //nolint:errorlint // Main takes an exit error for one that was reported.
	}
	wanted, err := b.replacePods(ctx, strings.Contains(applied, "daemonset.apps/"+agentName+" created"))
	if err != nil || how.NotReady || wanted == 0 {
		return err
	}
	for _, node := range b.nodeNames() {
		if err := poll(ctx, "the agent on "+node, func() error { return b.agentServes(ctx, node, how.Gate) }); err != nil {
			logs, _ := run(context.WithoutCancel(ctx), "", "kubectl", "-n", AgentNamespace, "logs", "-l", agentSelector, "--prefix")
			return fmt.Errorf("%w\n%s", err, logs)
		}
	}
	return nil
}

// replacePods replaces all agent pods at once, which is quicker than a rolling
// update. Those of a fresh DaemonSet are only waited for.
func (b testbed) replacePods(ctx context.Context, fresh bool) (wanted int, err error) {
	pods, selector := b.Client.CoreV1().Pods(AgentNamespace), metav1.ListOptions{LabelSelector: agentSelector}
	err = poll(ctx, "the DaemonSet's controller", func() error {
		ds, err := b.Client.AppsV1().DaemonSets(AgentNamespace).Get(ctx, agentName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		wanted = int(ds.Status.DesiredNumberScheduled)
		return Unless(ds.Status.ObservedGeneration == ds.Generation, "it has not seen generation %d", ds.Generation)
	})
	if err == nil && !fresh {
		err = pods.DeleteCollection(ctx, metav1.DeleteOptions{}, selector)
	}
	if err != nil {
		return 0, err
	}
	return wanted, poll(ctx, "new agent pods", func() error {
		list, err := pods.List(ctx, selector)
		if err != nil {
			return err
		}
		for _, pod := range list.Items {
			if pod.DeletionTimestamp != nil || pod.Spec.NodeName == "" {
				return fmt.Errorf("%s is ending, or has no node", pod.Name)
			}
		}
		return Unless(len(list.Items) == wanted, "there are %d of %d", len(list.Items), wanted)
	})
}

// render leaves alone the documents that how does not change.
func (b testbed) render(how Install) (string, error) {
	shipped, err := os.ReadFile(b.manifestPath())
	if err != nil {
		return "", err
	}
	documents := regexp.MustCompile(`(?m)^---$`).Split(string(shipped), -1)
	for i, document := range documents {
		switch {
		case strings.Contains(document, "\nkind: ConfigMap\n") && strings.Contains(document, "\n  "+configKey+":") && how.Config != "":
			documents[i], err = edit(document, func(cm *corev1.ConfigMap) { cm.Data[configKey] = how.Config })
		case strings.Contains(document, "\nkind: DaemonSet\n") && (how.Args != nil || how.Gate != GateOn || how.Edit != nil):
			documents[i], err = edit(document, how.editDaemonSet)
		}
		if err != nil {
			return "", fmt.Errorf("editing the manifest: %w", err)
		}
	}
	return strings.Join(documents, "---"), nil
}

func edit[T any](document string, change func(*T)) (string, error) {
	var object T
	if err := yaml.UnmarshalStrict([]byte(document), &object); err != nil {
		return "", err
	}
	change(&object)
	edited, err := yaml.Marshal(object)
	return "\n" + string(edited), err
}

func (how Install) editDaemonSet(ds *appsv1.DaemonSet) {
	pod := &ds.Spec.Template.Spec
	agent := &pod.Containers[0]
	const socketVolume = "nri"
	at := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == socketVolume })
	switch how.Gate {
	case GateOn:
	case GateOff:
		pod.Volumes = slices.Delete(pod.Volumes, at, at+1)
		agent.VolumeMounts = slices.DeleteFunc(agent.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == socketVolume })
		agent.Args = slices.DeleteFunc(agent.Args, func(arg string) bool { return strings.HasPrefix(arg, "--nri-socket=") })
	case GateWithoutSocket:
		pod.Volumes[at].HostPath.Path = "/var/run/no-nri"
	}
	agent.Args = append(agent.Args, how.Args...)
	if how.Edit != nil {
		how.Edit(ds)
	}
}
