package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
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

// RawRecord is a VolumeOwnership whose status has not been read, and so may be anything.
type RawRecord struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            json.RawMessage `json:"status,omitempty"`
}

// DeepCopyObject implements runtime.Object.
func (r *RawRecord) DeepCopyObject() runtime.Object {
	return &RawRecord{r.TypeMeta, *r.DeepCopy(), slices.Clone(r.Status)}
}

// StatusFor returns the status, or nil if r is nil or was made for another claim of the same name.
func (r *RawRecord) StatusFor(claim *Claim) json.RawMessage {
	if r == nil || !r.ownedBy(claim) {
		return nil
	}
	return r.Status
}

// Claim returns as much of the record's claim as its owner reference tells, or nil.
func (r *RawRecord) Claim() *Claim {
	for _, owner := range r.OwnerReferences {
		if owner.Kind == claimKind {
			return &Claim{UID: owner.UID, Namespace: r.Namespace, Name: owner.Name}
		}
	}
	return nil
}

func (r *RawRecord) ownedBy(claim *Claim) bool {
	return slices.ContainsFunc(r.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == claim.UID })
}

// RawRecordList is a list of RawRecords.
type RawRecordList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []RawRecord `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *RawRecordList) DeepCopyObject() runtime.Object {
	list := &RawRecordList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		list.Items = append(list.Items, *item.DeepCopyObject().(*RawRecord))
	}
	return list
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
	var record RawRecord
	switch err := inRecords(c.records.Get(), namespace).Name(name).Do(ctx).Into(&record); {
	case isAbsent(err):
		return nil, nil
	case err != nil:
		return nil, requestError("get", RecordResource().Resource, err)
	}
	return &record, nil
}

// PutRecord creates a record for a claim or, if it has a resourceVersion, replaces it. It returns what was stored.
func (c *Client) PutRecord(ctx context.Context, claim *Claim, record *RawRecord) (*RawRecord, error) {
	exists := record.ResourceVersion != ""
	verb, request := "create", c.records.Post()
	if exists {
		verb, request = "update", c.records.Put().Name(record.Name)
	}
	if owner := record.Claim(); owner != nil && owner.Name != claim.Name { // One claim is named as the record of another's subPath is.
		return nil, fmt.Errorf("%s %s belongs to the claim %s; only a claim of another name can have its own", RecordKind, record.Name, owner.Name)
	}
	if exists && !record.ownedBy(claim) { // Either claim may be the older one.
		switch current, err := c.claimNamed(ctx, claim.Namespace, claim.Name); {
		case err != nil:
			return nil, err
		case current == nil || current.UID != claim.UID:
			return nil, ErrClaimGone
		}
	}
	if !record.ownedBy(claim) {
		record.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: claimKind, Name: claim.Name, UID: claim.UID}}
	}
	metav1.SetMetaDataLabel(&record.ObjectMeta, managedByLabel, AgentName)

	// Under an older CRD, the server would otherwise drop a pass's progress without a word.
	request = inRecords(request, claim.Namespace).Param("fieldManager", AgentName).Param("fieldValidation", metav1.FieldValidationStrict)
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

// DeleteRecord deletes a record, unless it has changed since it was read. With nil it does nothing.
func (c *Client) DeleteRecord(ctx context.Context, record *RawRecord) error {
	if record == nil {
		return nil
	}
	options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &record.ResourceVersion}}
	switch err := inRecords(c.records.Delete(), record.Namespace).Name(record.Name).Body(options).Do(ctx).Error(); {
	case err == nil, isAbsent(err):
		return nil
	case lostRace(err):
		return ErrRecordChanged
	default:
		return requestError("delete", RecordResource().Resource, err)
	}
}

func inRecords(request *rest.Request, namespace string) *rest.Request {
	return request.Namespace(namespace).Resource(RecordResource().Resource).Timeout(requestTimeout)
}

// isAbsent tells the answer that an object does not exist from the 404 of a server that lacks
// its CRD. That is plain text, or a Status that names no object.
func isAbsent(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	namesObject := ok && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name != ""
	return namesObject && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

// IsRejection reports whether a quota, a webhook or the schema has refused a write. A missing RBAC rule is none.
func IsRejection(err error) bool {
	forbidden := apierrors.IsForbidden(err) && !slices.ContainsFunc([]string{"get", "list", "create", "update", "delete"}, func(verb string) bool {
		return lacksRule(verb, err)
	})
	return forbidden || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// IsInstallFault reports whether a list or a watch has failed for lack of a CRD, or of a right that the manifest grants.
func IsInstallFault(err error) bool {
	return apierrors.IsNotFound(err) || lacksRule("list", err) || lacksRule("watch", err)
}

func namespaceGone(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) ||
		ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "namespaces"
}
