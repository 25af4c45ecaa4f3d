package cluster

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Namespace is what the agent keeps of a namespace.
type Namespace struct {
	Labels map[string]string
}

// NewNamespace strips a namespace to what the agent uses.
func NewNamespace(namespace *corev1.Namespace) *Namespace {
	return &Namespace{Labels: namespace.Labels}
}

// FollowNamespaces says whether to follow, each by its name, the namespaces of
// the node's pods that have claims. It does not call Changed.
func (c *Cache) FollowNamespaces(follow bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.followsNamespaces = follow
	c.syncInformers()
}

// Namespace returns a pod's namespace, or nil if namespaces are not followed.
func (c *Cache) Namespace(pod *Pod) (*Namespace, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.followsNamespaces {
		return nil, nil
	}
	return c.namespaces.lookUp(pod.Namespace, "namespace "+pod.Namespace)
}

func needsNamespace(pod *Pod) bool { return !pod.Ended && len(pod.Mounts) > 0 }

func (c *Cache) neededNamespaces(pods []*Pod) sets.Set[string] {
	if !c.followsNamespaces {
		return nil
	}
	names := sets.New[string]()
	for _, pod := range pods {
		if needsNamespace(pod) {
			names.Insert(pod.Namespace)
		}
	}
	return names
}

func (c *Cache) startNamespaceInformer(name string) *Informer[*Namespace] {
	query := byName(c.Client.Core, "namespaces", "", name)
	return startByName[*corev1.Namespace](c, query, NewNamespace, func() (changes []Change) {
		for _, pod := range c.pods.List() {
			if needsNamespace(pod) && pod.Namespace == name {
				changes = append(changes, Change{PodUID: string(pod.UID)})
			}
		}
		return changes
	})
}
