package cluster

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
)

// claimNamed returns a claim, or nil.
func (c *Client) claimNamed(ctx context.Context, namespace, name string) (claim *Claim, err error) {
	err = each(ctx, byName(c.Core, "persistentvolumeclaims", namespace, name), func(found *corev1.PersistentVolumeClaim) error {
		claim = NewClaim(found)
		return nil
	})
	return claim, err
}

// AnnotationsChanged reports whether the agent's annotations on a claim or its volume are no longer these.
func (c *Client) AnnotationsChanged(ctx context.Context, claim *Claim, volume *Volume) (changed bool, err error) {
	current, err := c.claimNamed(ctx, claim.Namespace, claim.Name)
	if err != nil {
		return false, err
	}
	changed = current == nil || !maps.Equal(current.Annotations, claim.Annotations)
	err = each(ctx, byName(c.Core, "persistentvolumes", "", volume.Name), func(pv *corev1.PersistentVolume) error {
		changed = changed || !maps.Equal(ownAnnotations(pv.Annotations), volume.Annotations)
		return nil
	})
	return changed, err
}

// PodRuns reports whether a node has a pod of that name that has not ended.
func (c *Client) PodRuns(ctx context.Context, namespace, name, node string) (bool, error) {
	return c.hasPod(ctx, namespace, name, node, func(pod *corev1.Pod) bool { return !hasEnded(pod) })
}

// PodHasFailed reports whether a node has a pod of that name that has failed, and is not being deleted.
func (c *Client) PodHasFailed(ctx context.Context, namespace, name, node string) (bool, error) {
	return c.hasPod(ctx, namespace, name, node, hasFailed)
}

func (c *Client) hasPod(ctx context.Context, namespace, name, node string, suits func(*corev1.Pod) bool) (has bool, err error) {
	if name == "" {
		return false, nil
	}
	err = each(ctx, byName(c.Core, "pods", namespace, name), func(pod *corev1.Pod) error {
		has = pod.Spec.NodeName == node && suits(pod)
		return nil
	})
	return has, err
}

// Binding is a PersistentVolume and the claim that it is bound to.
type Binding struct {
	Volume *Volume
	Claim  *Claim
	// Namespace is the claim's. It is nil until ReadNamespaces, and if the namespace is gone.
	Namespace *Namespace
}

// maxBindings bounds the requests for claims that one call of VolumesWithHandle makes.
const maxBindings = 500

// VolumesWithHandle returns the other bound PersistentVolumes that lead to the
// same storage. It lists all of the cluster's, so it is for rare occasions.
func (c *Client) VolumesWithHandle(ctx context.Context, volume *Volume) ([]Binding, error) {
	if volume.Handle == "" {
		return nil, nil
	}
	var others []*Volume
	err := each(ctx, Query{Client: c.Core, Resource: "persistentvolumes"}, func(pv *corev1.PersistentVolume) error {
		other := NewVolume(pv)
		sameStorage := other.Driver == volume.Driver && other.Handle == volume.Handle
		if sameStorage && other.Name != volume.Name && other.ClaimUID != "" {
			others = append(others, other)
		}
		if len(others) > maxBindings {
			return fmt.Errorf("more than %d PersistentVolumes have the handle of %s", maxBindings, volume.Name)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var bindings []Binding
	for _, other := range others {
		claim, err := c.claimNamed(ctx, other.Claim.Namespace, other.Claim.Name)
		if err != nil {
			return nil, err
		}
		if claim != nil && claim.UID == other.ClaimUID && claim.Volume == other.Name {
			bindings = append(bindings, Binding{Volume: other, Claim: claim})
		}
	}
	return bindings, nil
}

// ReadNamespaces gives each binding its claim's namespace.
func (c *Client) ReadNamespaces(ctx context.Context, bindings []Binding) error {
	for i := range bindings {
		binding := &bindings[i]
		err := each(ctx, byName(c.Core, "namespaces", "", binding.Claim.Namespace), func(namespace *corev1.Namespace) error {
			binding.Namespace = NewNamespace(namespace)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
