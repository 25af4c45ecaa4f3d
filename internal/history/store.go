package history

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// The labels of a pass, besides record.ClaimLabel and record.WithinLabel.
const (
	// ClaimNamespaceLabel has the claim's namespace.
	ClaimNamespaceLabel = cluster.AnnotationPrefix + "claim-namespace"
	// PersistentVolumeLabel has its name, as record.ClaimLabelValue spells that.
	PersistentVolumeLabel = cluster.AnnotationPrefix + "persistent-volume"
	// volumeLabel and scopeLabel have IDs, which are the same for all claims of one export.
	volumeLabel, scopeLabel = cluster.AnnotationPrefix + "volume", cluster.AnnotationPrefix + "scope"
	// nodeLabel has the hash of the node's name, for as long as that node has to look after the pass.
	nodeLabel = cluster.AnnotationPrefix + "kept-by"
	// copySizeLabel has what the copy of a journal takes of its claim's room, if anything.
	copySizeLabel = cluster.AnnotationPrefix + "copy-size"
)

// Store reads and writes the passes in the API. It caches nothing.
type Store struct {
	Client *cluster.Client
	// Namespace is the agent's.
	Namespace string
}

// Overlapping returns the passes over a scope, over those around it and over those inside it, through whichever claim.
func (s Store) Overlapping(ctx context.Context, key inventory.Key) (Passes, error) {
	ofVolume := volumeLabel + "=" + key.Volume.ID()
	if key.SubPath == "" {
		return s.List(ctx, ofVolume)
	}
	inside, err := s.List(ctx, ofVolume+","+record.WithinLabel(key.SubPath))
	if err != nil {
		return nil, err
	}
	parentIDs := []string{key.Volume.ID()}
	for _, parent := range record.Parents(key.SubPath) {
		parentIDs = append(parentIDs, inventory.Key{Volume: key.Volume, SubPath: parent}.ID())
	}
	around, err := s.List(ctx, scopeLabel+" in ("+strings.Join(parentIDs, ",")+")")
	return append(inside, around...).Sorted(), err
}

// List returns the passes that match a label selector.
func (s Store) List(ctx context.Context, selector string) (passes Passes, err error) {
	err = s.Each(ctx, selector, func(pass Pass) { passes = append(passes, pass) })
	return passes.Sorted(), err
}

// Each is List in no order, for more passes than should be in memory with their journals.
func (s Store) Each(ctx context.Context, selector string, visit func(Pass)) error {
	return s.Client.EachPass(ctx, s.Namespace, selector, func(raw *cluster.RawPass) error {
		pass, err := decode(raw)
		if err == nil {
			visit(pass)
		}
		return err
	})
}

// check refuses a pass that could lead an undo out of its volume, or is larger than an agent writes.
func (s Status) check() error {
	for _, dir := range append([]record.Dir{s.Dir}, s.Undo.Within...) {
		if clean, _ := control.CleanSubPath(dir.Path()); clean != dir.Path() {
			return errors.New("a subPath in it is not a clean path below the volume's root")
		}
	}
	if len(s.Journal.Copy) > maxCopy {
		return fmt.Errorf("its journal has %d bytes, over the limit of %d KiB", len(s.Journal.Copy), maxCopy>>10)
	}
	return nil
}

func decode(raw *cluster.RawPass) (Pass, error) {
	pass := Pass{Name: raw.Name, meta: raw.ObjectMeta}
	pass.meta.ManagedFields = nil
	err := json.Unmarshal(raw.Status, &pass.Status)
	if err == nil {
		err = pass.check()
	}
	if err != nil {
		return Pass{}, fmt.Errorf("%s %s is unreadable; an admin must correct or delete it: %w", cluster.PassKind, raw.Name, err)
	}
	return pass, nil
}

// Create succeeds if the pass is there already, as after an answer that was lost.
func (s Store) Create(ctx context.Context, pass Pass) error {
	if err := s.put(ctx, pass); !errors.Is(err, cluster.ErrRecordChanged) {
		return err
	}
	return nil
}

// Update edits a pass that has been read, and again after each conflict. It does nothing to one that is gone.
func (s Store) Update(ctx context.Context, pass Pass, edit func(*Status)) error {
	isConflict := func(err error) bool { return errors.Is(err, cluster.ErrRecordChanged) }
	isOutdated := false
	return retry.OnError(retry.DefaultRetry, isConflict, func() error {
		if isOutdated {
			raw, err := s.Client.GetPass(ctx, s.Namespace, pass.Name)
			if raw == nil {
				return err
			}
			if pass, err = decode(raw); err != nil {
				return err
			}
		}
		isOutdated = true
		edit(&pass.Status)
		return s.put(ctx, pass)
	})
}

func (s Store) put(ctx context.Context, pass Pass) error {
	status, err := json.Marshal(pass.Status)
	if err != nil {
		return fmt.Errorf("encoding %s %s: %w", cluster.PassKind, pass.Name, err)
	}
	raw := &cluster.RawPass{ObjectMeta: pass.meta, Status: status}
	raw.Name, raw.Labels = pass.Name, map[string]string{}
	maps.Copy(raw.Labels, pass.meta.Labels)
	delete(raw.Labels, nodeLabel)
	delete(raw.Labels, copySizeLabel)
	if pass.needsNodesJournal() || pass.Ended.IsZero() {
		raw.Labels[nodeLabel] = record.ShortHash(pass.Node)
	}
	if size := roomFor(int64(len(pass.Journal.Copy))); size > 0 {
		raw.Labels[copySizeLabel] = strconv.FormatInt(size, 10)
	}
	return s.Client.PutPass(ctx, s.Namespace, raw)
}

// GoneNodes returns those that passes need, and that are no longer in the cluster.
func (s Store) GoneNodes(ctx context.Context, passes Passes) (sets.Set[string], error) {
	asked, gone := sets.New[string](), sets.New[string]()
	for _, pass := range passes {
		if !pass.needsNodesJournal() || asked.Has(pass.Node) {
			continue
		}
		asked.Insert(pass.Node)
		if exists, err := s.Client.NodeExists(ctx, pass.Node); err != nil {
			return nil, err
		} else if !exists {
			gone.Insert(pass.Node)
		}
	}
	return gone, nil
}
