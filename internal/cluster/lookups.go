package cluster

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
)

// getClaim returns a claim, or nil.
func (c *Client) getClaim(ctx context.Context, namespace, name string) (*Claim, error) {
	claim, err := get[*corev1.PersistentVolumeClaim](ctx, byName(c.Core, "persistentvolumeclaims", namespace, name))
	if claim == nil {
		return nil, err
	}
	return NewClaim(claim), err
}

// AnnotationsChanged reports whether the agent's annotations on a claim or its volume are no longer these.
func (c *Client) AnnotationsChanged(ctx context.Context, claim *Claim, volume *Volume) (bool, error) {
	current, err := c.getClaim(ctx, claim.Namespace, claim.Name)
	if err != nil {
		return false, err
	}
	pv, err := get[*corev1.PersistentVolume](ctx, byName(c.Core, "persistentvolumes", "", volume.Name))
	claimChanged := current == nil || !maps.Equal(current.Annotations, claim.Annotations)
	volumeChanged := pv != nil && !maps.Equal(ownAnnotations(pv.Annotations), volume.Annotations)
	return claimChanged || volumeChanged, err
}

// PodRuns reports whether a node has a pod of that name that has not ended.
func (c *Client) PodRuns(ctx context.Context, namespace, name, node string) (bool, error) {
	return c.hasPod(ctx, namespace, name, node, func(pod *corev1.Pod) bool { return !hasEnded(pod) })
}

// PodHasFailed reports whether a node has a pod of that name that has failed, and is not being deleted.
func (c *Client) PodHasFailed(ctx context.Context, namespace, name, node string) (bool, error) {
	return c.hasPod(ctx, namespace, name, node, hasFailed)
}

func (c *Client) hasPod(ctx context.Context, namespace, name, node string, matches func(*corev1.Pod) bool) (bool, error) {
	if name == "" {
		return false, nil
	}
	pod, err := get[*corev1.Pod](ctx, byName(c.Core, "pods", namespace, name))
	return pod != nil && pod.Spec.NodeName == node && matches(pod), err
}

// NodeExists reports whether the API has a Node of that name.
func (c *Client) NodeExists(ctx context.Context, name string) (bool, error) {
	err := c.Core.Get().Resource("nodes").Name(name).Timeout(requestTimeout).
		SetHeader("Accept", fmt.Sprintf(acceptMetadata, "PartialObjectMetadata")).Do(ctx).Error()
	if err != nil && !isAbsent(err) {
		return false, requestError("get", "nodes", err)
	}
	return err == nil, nil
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
		claim, err := c.getClaim(ctx, other.Claim.Namespace, other.Claim.Name)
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
	for i, binding := range bindings {
		namespace, err := get[*corev1.Namespace](ctx, byName(c.Core, "namespaces", "", binding.Claim.Namespace))
		if err != nil {
			return err
		}
		if namespace != nil {
			bindings[i].Namespace = NewNamespace(namespace)
		}
	}
	return nil
}
