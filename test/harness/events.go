//go:build linux

package harness

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Events are the agent's, oldest first.
type Events []corev1.Event

// Reason keeps those whose reason is "VolumeOwnership" and then this, such as "Fixed".
func (e Events) Reason(reason string) Events {
	return slices.DeleteFunc(slices.Clone(e), func(event corev1.Event) bool {
		return strings.TrimPrefix(event.Reason, "VolumeOwnership") != strings.TrimPrefix(reason, "VolumeOwnership")
	})
}

// Containing keeps those whose message holds the text.
func (e Events) Containing(text string) Events {
	return slices.DeleteFunc(slices.Clone(e), func(event corev1.Event) bool { return !strings.Contains(event.Message, text) })
}

// About keeps those that are about the whole volume, and not one of its subPaths.
func (e Events) About(v *Volume) Events { return e.Containing("/" + v.Claim + ":") }

// Warnings keeps those of type Warning.
func (e Events) Warnings() Events {
	return slices.DeleteFunc(slices.Clone(e), func(event corev1.Event) bool { return event.Type != corev1.EventTypeWarning })
}

func (e Events) String() string {
	var text strings.Builder
	for _, event := range e {
		text.WriteString("\n" + event.Type + " " + event.Reason + ": " + event.Message)
	}
	return text.String()
}

func (c *Cluster) events(namespace, fields string) Events {
	c.t.Helper()
	list, err := c.Client.CoreV1().Events(namespace).List(c.ctx(), metav1.ListOptions{
		LabelSelector: "app.kubernetes.io/managed-by=" + agentName, FieldSelector: fields,
	})
	c.Must(err)
	slices.SortFunc(list.Items, func(a, b corev1.Event) int {
		// The one etcd behind the test bed counts them up.
		return cmp.Or(len(a.ResourceVersion)-len(b.ResourceVersion), strings.Compare(a.ResourceVersion, b.ResourceVersion))
	})
	return list.Items
}

// Events returns the agent's Events on all pods in the test's namespace.
func (c *Cluster) Events() Events {
	c.t.Helper()
	return c.events(c.Namespace, "involvedObject.kind=Pod")
}

// Events returns the agent's Events on the claim.
func (v *Volume) Events() Events {
	v.c.t.Helper()
	return v.c.events(v.c.Namespace, "involvedObject.kind=PersistentVolumeClaim,involvedObject.name="+v.Claim)
}

// Events returns the agent's Events on the pod.
func (p *Pod) Events() Events {
	p.c.t.Helper()
	return p.c.events(p.c.Namespace, "involvedObject.uid="+string(p.UID))
}

// Events returns the agent's Events on the Node, those of other tests too.
func (n Node) Events() Events {
	n.c.t.Helper()
	return n.c.events(metav1.NamespaceAll, "involvedObject.kind=Node,involvedObject.name="+n.Name)
}

// AwaitEvent waits for an Event on the pod with this reason, and returns the latest.
func (p *Pod) AwaitEvent(reason string) corev1.Event {
	p.c.t.Helper()
	return p.c.AwaitEvent(reason+" on "+p.Name, func() Events { return p.Events().Reason(reason) })
}

// AwaitEventAbout is AwaitEvent for one of the pod's volumes.
func (p *Pod) AwaitEventAbout(reason string, v *Volume) corev1.Event {
	p.c.t.Helper()
	return p.c.AwaitEvent(reason+" on "+p.Name+" for "+v.Claim, func() Events { return p.Events().Reason(reason).About(v) })
}

// AwaitEvent waits until find returns an Event, and returns the latest.
func (c *Cluster) AwaitEvent(what string, find func() Events) corev1.Event {
	c.t.Helper()
	var found Events
	c.Eventually("the Event "+what, func() error {
		found = find()
		return Unless(len(found) > 0, "there is none")
	})
	return found[len(found)-1]
}
