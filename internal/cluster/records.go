package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// RecordKind is the kind of a scope's record.
	RecordKind = "VolumeOwnership"
	claimKind  = "PersistentVolumeClaim"
)

// RecordResource returns where the API serves records.
func RecordResource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "rwx-fsgroup.github.io", Version: "v1alpha1", Resource: "volumeownerships"}
}

var (
	// ErrRecordChanged means that another write came first.
	ErrRecordChanged = errors.New("the record has changed since it was read")
	// ErrClaimGone means that a record's claim has been deleted, or soon will be.
	ErrClaimGone = errors.New("the claim is gone")
)

// StatusFor returns the status, or nil if r is nil or was made for another claim of the same name.
func (r *Raw[Kind]) StatusFor(claim *Claim) json.RawMessage {
	if r == nil || !r.ownedBy(claim) {
		return nil
	}
	return r.Status
}

// Claim returns as much of the record's claim as its owner reference tells, or nil.
func (r *Raw[Kind]) Claim() *Claim {
	for _, owner := range r.OwnerReferences {
		if owner.Kind == claimKind {
			return &Claim{UID: owner.UID, Namespace: r.Namespace, Name: owner.Name}
		}
	}
	return nil
}

func (r *Raw[Kind]) ownedBy(claim *Claim) bool {
	return slices.ContainsFunc(r.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == claim.UID })
}

// RecordNamed selects one record, for an Informer.
func (c *Client) RecordNamed(namespace, name string) Query {
	return byName(c.records, RecordResource().Resource, namespace, name)
}

// EachRecord visits the records that match a label selector. An empty namespace stands for all.
func (c *Client) EachRecord(ctx context.Context, namespace, selector string, visit func(*RawRecord) error) error {
	return each(ctx, Query{Client: c.records, Resource: RecordResource().Resource, Namespace: namespace, LabelSelector: selector}, visit)
}

// GetRecord returns the record of that name, or nil.
func (c *Client) GetRecord(ctx context.Context, namespace, name string) (*RawRecord, error) {
	return getRaw[volumeOwnership](ctx, c.records, RecordResource(), namespace, name)
}

// PutRecord creates a record for a claim or, if it has a resourceVersion, replaces it. It returns what was stored.
func (c *Client) PutRecord(ctx context.Context, claim *Claim, record *RawRecord) (*RawRecord, error) {
	exists := record.ResourceVersion != ""
	verb, request := "create", c.records.Post()
	if exists {
		verb, request = "update", c.records.Put().Name(record.Name)
	}
	if err := c.setOwner(ctx, record, claim); err != nil {
		return nil, err
	}
	metav1.SetMetaDataLabel(&record.ObjectMeta, managedByLabel, AgentName)

	// Without strict validation, a server with an older CRD would silently drop new fields, such as a pass's progress.
	request = inResource(request, RecordResource(), claim.Namespace).
		Param("fieldManager", AgentName).Param("fieldValidation", metav1.FieldValidationStrict)
	var written RawRecord
	switch err := request.Body(record).Do(ctx).Into(&written); {
	case err == nil:
		return &written, nil
	case namespaceGone(err):
		return nil, ErrClaimGone
	case lostRace(err), exists && isAbsent(err):
		return nil, ErrRecordChanged
	case apierrors.IsBadRequest(err):
		return nil, fmt.Errorf("the CRD may be older than the agent: %w", requestError(verb, RecordResource().Resource, err))
	default:
		return nil, requestError(verb, RecordResource().Resource, err)
	}
}

// setOwner makes a claim the owner of a record, unless the record is another live claim's.
func (c *Client) setOwner(ctx context.Context, record *RawRecord, claim *Claim) error {
	// A tenant can give a claim the very name that the record of another claim's subPath has.
	if owner := record.Claim(); owner != nil && owner.Name != claim.Name {
		return fmt.Errorf("%s %s belongs to the claim %s; only a claim of another name can have its own", RecordKind, record.Name, owner.Name)
	}
	if record.ownedBy(claim) {
		return nil
	}
	if exists := record.ResourceVersion != ""; exists {
		// The claim has been deleted and created again. Only the API can tell
		// whether the record's owner is the deleted one, or this node's claim is.
		current, err := c.getClaim(ctx, claim.Namespace, claim.Name)
		if err != nil {
			return err
		}
		if current == nil || current.UID != claim.UID {
			return ErrClaimGone
		}
	}
	record.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: claimKind, Name: claim.Name, UID: claim.UID}}
	return nil
}

// DeleteRecord deletes a record, unless it has changed since it was read. With nil it does nothing.
func (c *Client) DeleteRecord(ctx context.Context, record *RawRecord) error {
	if record == nil {
		return nil
	}
	options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &record.ResourceVersion}}
	switch err := inResource(c.records.Delete(), RecordResource(), record.Namespace).Name(record.Name).Body(options).Do(ctx).Error(); {
	case err == nil, isAbsent(err):
		return nil
	case lostRace(err):
		return ErrRecordChanged
	default:
		return requestError("delete", RecordResource().Resource, err)
	}
}
