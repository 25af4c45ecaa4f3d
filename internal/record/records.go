package record

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// Records are those of one claim, in the order of their subPaths. The whole volume's comes first, and may be empty.
type Records []Status

// Of returns a scope's record, which is empty if it has none.
func (r Records) Of(subPath string) Status {
	if at := slices.IndexFunc(r, func(s Status) bool { return s.SubPath == subPath }); at >= 0 {
		return r[at]
	}
	return Status{SubPath: subPath}
}

// List reads the records of a scope, of those around it and of those inside it. For the whole
// volume that is all of the claim's. What an older agent has left in the first is not migrated.
func List(ctx context.Context, client *cluster.Client, ref Ref) (Records, error) {
	raw, err := client.GetRecord(ctx, ref.Claim.Namespace, ref.Claim.Name)
	if err != nil {
		return nil, err
	}
	root := decode(ref.Root(), raw)
	if root.err != nil {
		return nil, root.err
	}
	return listSubPaths(ctx, client, ref, root, func(Ref, stored) {})
}

// Overlapping is List for an agent, which migrates first, and learns what it reads. It also writes
// the scope's queued edits first, or a pass whose end has met an outage would look interrupted.
func (s *Store) Overlapping(ctx context.Context, ref Ref) (Records, error) {
	if err := s.flush(ctx, ref.key()); err != nil {
		return nil, err
	}
	root, err := s.migrate(ctx, ref.Root())
	var records Records
	if err == nil {
		records, err = listSubPaths(ctx, s.Client, ref, root, s.remember)
	}
	if err != nil && ctx.Err() == nil {
		s.Failed()
	}
	return records, err
}

func listSubPaths(ctx context.Context, client *cluster.Client, ref Ref, root stored, seen func(Ref, stored)) (Records, error) {
	records := Records{root.status}
	add := func(raw *cluster.RawRecord) error {
		record := decode(ref, raw)
		if subPath := record.status.SubPath; subPath != "" && Overlap(subPath, ref.SubPath) {
			records = append(records, record.status)
			seen(Ref{ref.Claim, subPath}, record)
		}
		return record.err
	}
	for _, parent := range Parents(ref.SubPath) {
		raw, err := client.GetRecord(ctx, ref.Claim.Namespace, Ref{ref.Claim, parent}.ObjectName())
		if err == nil {
			err = add(raw)
		}
		if err != nil {
			return nil, err
		}
	}
	err := client.EachRecord(ctx, ref.Claim.Namespace, selectorOf(ref.Claim, WithinLabel(ref.SubPath)), add)
	slices.SortFunc(records, func(a, b Status) int { return strings.Compare(a.SubPath, b.SubPath) })
	return records, err
}

// selectorOf selects those of a claim's records that have a label.
func selectorOf(claim *cluster.Claim, label string) string {
	return labels.Set{ClaimLabel: ClaimLabelValue(claim.Name), label: "true"}.String()
}

// UpdateEach applies an edit to each of the records that it would change.
func (s *Store) UpdateEach(ctx context.Context, claim *cluster.Claim, records Records, editFor func(Status) Edit) error {
	for _, status := range records {
		if edit := editFor(status); !same(status.With(edit), status) {
			if _, err := s.Update(ctx, Ref{claim, status.SubPath}, edit); err != nil {
				return err
			}
		}
	}
	return nil
}

// ReleaseEach ends those of a claim's holds that match. A claim that is gone has none.
func (s *Store) ReleaseEach(ctx context.Context, root Ref, match func(Hold) bool) error {
	_, err := s.Update(ctx, root, Edit{"releases", func(status *Status) {
		for _, hold := range status.Holds {
			if match(hold) {
				*status = status.With(Release(hold))
			}
		}
	}})
	if errors.Is(err, cluster.ErrClaimGone) {
		return nil
	}
	return err
}
