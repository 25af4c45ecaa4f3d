package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// volumeHistory is all that is on record of the passes over a claim's storage, through whichever claim.
type volumeHistory struct {
	passes    history.Passes
	goneNodes sets.Set[string]
	// records are the claim's own.
	records record.Records
}

func (s *session) passStore() history.Store {
	return history.Store{Client: s.cluster, Namespace: s.agentNamespace}
}

// eachPass visits the passes that match a label selector. A cluster whose manifest is too old for that kind has none.
func (s *session) eachPass(ctx context.Context, selector string, visit func(history.Pass)) error {
	if err := s.passStore().Each(ctx, selector, visit); err != nil && !apierrors.IsNotFound(err) {
		return failed("list the VolumeOwnershipPasses in "+s.agentNamespace, err)
	}
	return nil
}

func (s *session) history(ctx context.Context, c claim) (h volumeHistory, err error) {
	// The label also finds the passes over a migrated volume, whose handle only kubelet has.
	ofVolume := history.PersistentVolumeLabel + "=" + record.ClaimLabelValue(c.Volume)
	if err := s.eachPass(ctx, ofVolume, func(pass history.Pass) { h.passes = append(h.passes, pass) }); err != nil {
		return h, err
	}
	if c.assumed {
		return h, fmt.Errorf("%w to find the other claims of the same storage: that to get PersistentVolume %s", errNoRight, c.Volume)
	}
	own := policy.Request{Settings: new(config.Default()), Claim: c.Claim, Volume: c.volume}
	key := inventory.Volume{Driver: c.volume.Driver, Handle: own.StorageID(c.volume.Handle)}
	ofStorage, err := s.passStore().Overlapping(ctx, inventory.Key{Volume: key})
	if err != nil && !apierrors.IsNotFound(err) {
		return h, failed("list the VolumeOwnershipPasses in "+s.agentNamespace, err)
	}
	h.passes = append(h.passes, ofStorage...)

	bindings, err := s.cluster.VolumesWithHandle(ctx, c.volume)
	if err != nil {
		return h, failed("find the other claims of the same storage", err)
	}
	for _, through := range append(own.ThroughOthers(bindings), own) { // The claim's own come last, so h.records ends as those.
		h.records, err = s.records(ctx, claim{Claim: through.Claim}, "")
		if err != nil {
			return h, err
		}
		storage := history.Storage{Claim: through.Claim, Volume: through.Volume, Key: key, Handle: c.volume.Handle}
		listed, err := storage.FromRecords(h.records, nil)
		if err != nil {
			return h, err
		}
		h.passes = append(h.passes, listed...)
	}
	h.passes = h.passes.Sorted()
	h.goneNodes, err = s.passStore().GoneNodes(ctx, h.passes)
	if err != nil {
		return h, failed("tell which nodes are gone", err)
	}
	return h, nil
}

// left returns the passes whose changes are still in a directory, newest first. Their obstacles
// are those for a node that mounts the whole volume and has made none of the passes.
func (h volumeHistory) left(dir string) []history.Step {
	return h.passes.Plan(dir, history.Site{Mounts: []string{""}, GoneNodes: h.goneNodes})
}

// undoIsIncomplete reports whether the claim's record has the reason UndoIncomplete for something in a directory.
func (h volumeHistory) undoIsIncomplete(dir string) bool {
	return slices.ContainsFunc(h.records.Of("").IncompleteUndos, func(u record.IncompleteUndo) bool { return record.Within(u.Path(), dir) })
}

// isPermanent reports whether no undo can take back more of a pass.
func isPermanent(step history.Step) bool {
	return step.Obstacle == history.NoJournal || step.Obstacle == history.FellShort
}

// undoability says whether a pass can be undone, and where.
func undoability(step history.Step) string {
	switch step.Obstacle {
	case history.FellShort:
		return "undone only in part: " + step.Undo.Shortfall
	case history.NoJournal:
		return "cannot be undone: " + whyNoJournal(step.Pass)
	case history.NeedsNode:
		return "can be undone on node " + step.Node
	default:
		return "can be undone on any node"
	}
}

func whyNoJournal(pass history.Pass) string {
	causes := map[history.Location]string{history.Lost: "its journal is lost", history.None: "journalMaxSize was 0"}
	return cmp.Or(causes[pass.Journal.Location], "node "+pass.Node+" is gone, and its journal with it")
}

func describePass(pass history.Pass) string {
	described := "node " + pass.Node + ", " + scopeName(pass.Path())
	if !pass.Started.IsZero() {
		described += ", begun " + ago(pass.Started.Time)
	}
	return described
}
