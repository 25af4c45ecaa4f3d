package cluster

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// PassKind is the kind of the object that stands for one pass.
const PassKind = "VolumeOwnershipPass"

// acceptMetadata asks for objects without their contents, which a server may ignore.
const acceptMetadata = "application/json;as=%s;g=meta.k8s.io;v=v1,application/json"

// PassResource returns where the API serves passes.
func PassResource() schema.GroupVersionResource {
	return RecordResource().GroupVersion().WithResource("volumeownershippasses")
}

// EachPass visits the passes that match a label selector.
func (c *Client) EachPass(ctx context.Context, namespace, selector string, visit func(*RawPass) error) error {
	return each(ctx, Query{Client: c.passes, Resource: PassResource().Resource, Namespace: namespace, LabelSelector: selector}, visit)
}

// PassMetadata lists the passes that match a label selector, without their journals.
func (c *Client) PassMetadata(ctx context.Context, namespace, selector string) ([]metav1.PartialObjectMetadata, error) {
	body, err := inResource(c.passes.Get(), PassResource(), namespace).Param("labelSelector", selector).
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
	return getRaw[volumeOwnershipPass](ctx, c.passes, PassResource(), namespace, name)
}

// PutPass creates a pass or, if it has a resourceVersion, replaces it. The error is ErrRecordChanged if another write came first.
func (c *Client) PutPass(ctx context.Context, namespace string, pass *RawPass) error {
	exists := pass.ResourceVersion != ""
	verb, request := "create", c.passes.Post()
	if exists {
		verb, request = "update", c.passes.Put().Name(pass.Name)
		// One empty entry clears managedFields, which are a third of an object with a small journal.
		pass.ManagedFields = []metav1.ManagedFieldsEntry{{}}
	}
	metav1.SetMetaDataLabel(&pass.ObjectMeta, managedByLabel, AgentName)
	request = inResource(request, PassResource(), namespace).Param("fieldValidation", metav1.FieldValidationStrict)
	switch err := request.Body(pass).Do(ctx).Error(); {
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
	if err := inResource(c.passes.Delete(), PassResource(), namespace).Name(name).Do(ctx).Error(); err != nil && !isAbsent(err) {
		return requestError("delete", PassResource().Resource, err)
	}
	return nil
}
