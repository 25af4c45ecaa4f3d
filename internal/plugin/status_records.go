package plugin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// claimRecords is all that is on record of one claim.
type claimRecords struct {
	types.NamespacedName
	// whole is the whole volume's record as it is stored, or nil.
	whole  *unstructured.Unstructured
	scopes record.Records
}

// listRecords lists the records of the session's namespace as they are stored.
func (s *session) listRecords(ctx context.Context, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	list, err := s.dynamic.Resource(cluster.RecordResource()).Namespace(s.namespace).List(ctx, options)
	if apierrors.IsNotFound(err) {
		return nil, errors.New("the cluster has no kind VolumeOwnership: the agent is not installed, or its manifest is older than this plugin")
	} else if err != nil {
		return nil, failed("list VolumeOwnerships", err)
	}
	return list, nil
}

// claimOf goes by the owner reference, since a label cannot hold a long name.
func claimOf(object *unstructured.Unstructured) types.NamespacedName {
	claim := types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
	raw := cluster.RawRecord{ObjectMeta: metav1.ObjectMeta{OwnerReferences: object.GetOwnerReferences()}}
	if owner := raw.Claim(); owner != nil {
		claim.Name = owner.Name
	}
	return claim
}

func statusOf(object *unstructured.Unstructured) (record.Status, error) {
	raw, _ := json.Marshal(object.Object["status"]) // It came as JSON.
	return record.Read(raw)
}

// byClaim sorts records by their claims. It leaves out a claim that has an unreadable one, which the error names.
func byClaim(objects []unstructured.Unstructured) (claims []claimRecords, unreadable error) {
	grouped := map[types.NamespacedName][]*unstructured.Unstructured{}
	for i := range objects {
		claim := claimOf(&objects[i])
		grouped[claim] = append(grouped[claim], &objects[i])
	}
	byName := func(a, b types.NamespacedName) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	for _, name := range slices.SortedFunc(maps.Keys(grouped), byName) {
		if claim, err := readClaim(name, grouped[name]); err != nil {
			unreadable = errors.Join(unreadable, err)
		} else {
			claims = append(claims, claim)
		}
	}
	return claims, unreadable
}

func readClaim(name types.NamespacedName, objects []*unstructured.Unstructured) (claimRecords, error) {
	claim := claimRecords{NamespacedName: name}
	for _, object := range objects {
		status, err := statusOf(object)
		if err != nil {
			return claim, fmt.Errorf("VolumeOwnership %s/%s is unreadable; an admin must correct or delete it: %w", name.Namespace, object.GetName(), err)
		}
		if object.GetName() == name.Name {
			claim.whole = object
		}
		claim.scopes = append(claim.scopes, status)
	}
	claim.scopes = claim.scopes.Migrated().Summarized(&cluster.Claim{Namespace: name.Namespace, Name: name.Name}, time.Now())
	return claim, nil
}

// combined is the whole volume's record, with the standing of the worst scope, and the passes, Warnings and journals of all.
func (c claimRecords) combined() record.Status {
	status, worst := c.scopes.Of(""), c.worstScope()
	status.Standing, status.Conditions = worst.Standing, worst.Conditions
	status.Warnings, status.Journals = nil, listedJournals(c.scopes)
	for _, scope := range c.scopes {
		status.Warnings = append(status.Warnings, scope.Warnings...)
		status.JournalsIncomplete = status.JournalsIncomplete || scope.JournalsIncomplete
		if endedLater(scope.LastPass, status.LastPass) {
			status.LastPass, status.ObservedRescan = scope.LastPass, cmp.Or(scope.ObservedRescan, status.ObservedRescan)
		}
		if endedLater(scope.Preview, status.Preview) {
			status.Preview, status.ObservedPreview = scope.Preview, scope.ObservedPreview
		}
	}
	var previews []record.Pass // Those of all scopes for the newest request.
	for _, scope := range c.scopes {
		if scope.Preview != nil && scope.ObservedPreview == status.ObservedPreview {
			previews = append(previews, *scope.Preview)
		}
	}
	status.Preview = sum(previews)
	return status
}

func (c claimRecords) worstScope() record.Status { return slices.MaxFunc(c.scopes, compareStandings) }

// leadingWarning returns the Warning from which the claim has its state, cause and remedy.
// It is zero if they come from elsewhere, such as an incomplete undo or a running pass.
func (c claimRecords) leadingWarning() record.Warning {
	scope := c.worstScope()
	warning := record.Worst(scope.Warnings)
	if warning == nil || stateOf(warning.Standing) != stateOf(scope.Standing) || warning.Remedy != scope.Remedy {
		return record.Warning{}
	}
	return *warning
}

// compareStandings puts the worst last.
func compareStandings(a, b record.Status) int {
	const outdated, ready, notReady, undoIncomplete = 0, 1, 2, 3
	rank := func(s record.Status) int {
		switch {
		case len(s.IncompleteUndos) > 0:
			return undoIncomplete
		case !isReady(s):
			return notReady
		case s.Undone && s.SubPath != "": // Only the whole volume's record tells whether the subPath is still left alone.
			return outdated
		default:
			return ready
		}
	}
	return cmp.Or(rank(a)-rank(b), a.Severity()-b.Severity())
}

// endedLater reports whether pass a has ended after pass b. Nil is no pass, which is earlier than any.
func endedLater(a, b *record.Pass) bool {
	if a == nil {
		return false
	}
	return b == nil || b.Ended.Before(&a.Ended)
}

// sum adds up the passes over several scopes. It returns nil if there are none.
func sum(passes []record.Pass) *record.Pass {
	if len(passes) == 0 {
		return nil
	}
	passes = slices.SortedStableFunc(slices.Values(passes), func(a, b record.Pass) int { return a.Ended.Compare(b.Ended.Time) })
	total := passes[0]
	for _, pass := range passes[1:] {
		total = total.Plus(pass)
	}
	return &total
}

// object returns one VolumeOwnership for the claim, whose text is safe to print.
// It is the stored one, unless there are subPaths to combine.
func (c claimRecords) object() (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	if c.whole != nil {
		object = c.whole.DeepCopy()
	}
	object.SetGroupVersionKind(cluster.RecordResource().GroupVersion().WithKind(cluster.RecordKind))
	object.SetNamespace(c.Namespace)
	object.SetName(c.Name)
	if len(c.scopes) > 1 {
		status, err := runtime.DefaultUnstructuredConverter.ToUnstructured(new(c.combined()))
		if err != nil {
			return nil, fmt.Errorf("combining the records of claim %s: %w", c.NamespacedName, err)
		}
		object.Object["status"] = status
	}
	makePrintable(object.Object)
	return object, nil
}

// listedJournals returns those that older agents have listed in the records, oldest first.
func listedJournals(records record.Records) (journals []record.LegacyJournal) {
	for _, status := range records {
		journals = append(journals, status.Journals...)
	}
	slices.SortStableFunc(journals, func(a, b record.LegacyJournal) int { return a.Began().Compare(b.Began()) })
	return journals
}
