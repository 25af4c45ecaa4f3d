package cluster

import (
	"context"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// Raw is one of the agent's custom resources, with its status still in JSON, so that one
// malformed object cannot fail a whole list. Kind serves only to give each resource a
// Go type of its own, since that is how a runtime.Scheme tells kinds apart.
type Raw[Kind any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            json.RawMessage `json:"status,omitempty"`
}

// RawList is a list of Raw objects.
type RawList[Kind any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Raw[Kind] `json:"items"`
}

type (
	// RawRecord is a VolumeOwnership.
	RawRecord = Raw[volumeOwnership]
	// RawRecordList is a list of RawRecords.
	RawRecordList = RawList[volumeOwnership]
	// RawPass is a VolumeOwnershipPass.
	RawPass = Raw[volumeOwnershipPass]
	// RawPassList is a list of RawPasses.
	RawPassList = RawList[volumeOwnershipPass]

	volumeOwnership     struct{}
	volumeOwnershipPass struct{}
)

// DeepCopyObject implements runtime.Object.
func (r *Raw[Kind]) DeepCopyObject() runtime.Object {
	return &Raw[Kind]{r.TypeMeta, *r.DeepCopy(), slices.Clone(r.Status)}
}

// DeepCopyObject implements runtime.Object.
func (l *RawList[Kind]) DeepCopyObject() runtime.Object {
	list := &RawList[Kind]{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		list.Items = append(list.Items, *item.DeepCopyObject().(*Raw[Kind]))
	}
	return list
}

// getRaw returns the object of that name, or nil.
func getRaw[Kind any](ctx context.Context, client *rest.RESTClient, resource schema.GroupVersionResource, namespace, name string) (*Raw[Kind], error) {
	var object Raw[Kind]
	switch err := inResource(client.Get(), resource, namespace).Name(name).Do(ctx).Into(&object); {
	case isAbsent(err):
		return nil, nil
	case err != nil:
		return nil, requestError("get", resource.Resource, err)
	}
	return &object, nil
}

func inResource(request *rest.Request, resource schema.GroupVersionResource, namespace string) *rest.Request {
	return request.Namespace(namespace).Resource(resource.Resource).Timeout(requestTimeout)
}
