package cluster

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// PassKind is the kind of the object that stands for one pass.
const PassKind = "VolumeOwnershipPass"

// acceptMetadata asks for objects without their contents, which a server may ignore.
const acceptMetadata = "application/json;as=%s;g=meta.k8s.io;v=v1,application/json"

// PassResource returns where the API serves passes.
func PassResource() schema.GroupVersionResource {
	return RecordResource().GroupVersion().WithResource("volumeownershippasses")
}

// RawPass is a VolumeOwnershipPass whose status has not been read, and so may be anything.
type RawPass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            json.RawMessage `json:"status,omitempty"`
}

// DeepCopyObject implements runtime.Object.
func (p *RawPass) DeepCopyObject() runtime.Object {
	return (*RawPass)((*RawRecord)(p).DeepCopyObject().(*RawRecord))
}

// RawPassList is a list of RawPasses.
type RawPassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []RawPass `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *RawPassList) DeepCopyObject() runtime.Object {
	list := &RawPassList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		list.Items = append(list.Items, *item.DeepCopyObject().(*RawPass))
	}
	return list
}

// EachPass visits the passes that match a label selector.
func (c *Client) EachPass(ctx context.Context, namespace, selector string, visit func(*RawPass) error) error {
	return each(ctx, Query{Client: c.passes, Resource: PassResource().Resource, Namespace: namespace, LabelSelector: selector}, visit)
}

// PassMetadata lists the passes that match a label selector, without their journals.
func (c *Client) PassMetadata(ctx context.Context, namespace, selector string) ([]metav1.PartialObjectMetadata, error) {
	body, err := inPasses(c.passes.Get(), namespace).Param("labelSelector", selector).
		SetHeader("Accept", fmt.Sprintf(acceptMetadata, "PartialObjectMetadataList")).DoRaw(ctx)
	var list metav1.PartialObjectMetadataList
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	if err != nil {
		return nil, requestError("list", PassResource().Resource, err)
	}
	return list.Items, nil
}

// GetPass returns the pass of that name, or nil.
func (c *Client) GetPass(ctx context.Context, namespace, name string) (*RawPass, error) {
	var pass RawPass
	switch err := inPasses(c.passes.Get(), namespace).Name(name).Do(ctx).Into(&pass); {
	case isAbsent(err):
		return nil, nil
	case err != nil:
		return nil, requestError("get", PassResource().Resource, err)
	}
	return &pass, nil
}

// PutPass creates a pass or, if it has a resourceVersion, replaces it. The error is ErrRecordChanged if another write came first.
func (c *Client) PutPass(ctx context.Context, namespace string, pass *RawPass) error {
	exists := pass.ResourceVersion != ""
	verb, request := "create", c.passes.Post()
	if exists {
		verb, request = "update", c.passes.Put().Name(pass.Name)
		pass.ManagedFields = []metav1.ManagedFieldsEntry{{}} // This clears them. They are a third of an object with a small journal.
	}
	metav1.SetMetaDataLabel(&pass.ObjectMeta, managedByLabel, AgentName)
	switch err := inPasses(request, namespace).Param("fieldValidation", metav1.FieldValidationStrict).Body(pass).Do(ctx).Error(); {
	case err == nil:
		return nil
	case lostRace(err), exists && isAbsent(err):
		return ErrRecordChanged
	case apierrors.IsBadRequest(err), apierrors.IsNotFound(err):
		return fmt.Errorf("the CRD may be missing, or older than the agent: %w", requestError(verb, PassResource().Resource, err))
	default:
		return requestError(verb, PassResource().Resource, err)
	}
}

// DeletePass succeeds if there is no such pass.
func (c *Client) DeletePass(ctx context.Context, namespace, name string) error {
	if err := inPasses(c.passes.Delete(), namespace).Name(name).Do(ctx).Error(); err != nil && !isAbsent(err) {
		return requestError("delete", PassResource().Resource, err)
	}
	return nil
}

func inPasses(request *rest.Request, namespace string) *rest.Request {
	return request.Namespace(namespace).Resource(PassResource().Resource).Timeout(requestTimeout)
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
