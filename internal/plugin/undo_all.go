package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// changedClaim is a claim with something to undo. It has only counts, since the cluster's journals need not fit in memory.
type changedClaim struct {
	types.NamespacedName
	// volume is the PersistentVolume that its passes name, if any does.
	volume string
	passes int
}

// runAll undoes one claim after the other. What is on record afterwards decides the exit status.
func (c *undoCall) runAll(ctx context.Context, stdin io.Reader) error {
	if err := c.nodes.refresh(ctx); err != nil {
		return err
	}
	claims, err := c.changedClaims(ctx)
	if err != nil {
		return err
	}
	if len(claims) == 0 {
		c.printf("Nothing to undo: no pass is on record that is not undone.\n")
		return nil
	}
	c.printf("Claims to undo:\n%s", describeChanged(claims))
	if !c.dryRun {
		if err := c.confirm(ctx, stdin); err != nil {
			return err
		}
	}
	c.yes = true
	ctx, cancel := withTimeout(ctx, c.timeout)
	defer cancel()
	var failures []changedClaim
	for _, changed := range claims {
		c.printf("\n")
		if err := c.runOne(ctx, changed); ctx.Err() != nil {
			return errors.Join(err, fmt.Errorf("%w; the same command goes on from here", whyEnded(ctx)))
		} else if err != nil {
			failures = append(failures, changed)
			c.printf("Claim %s: %s\n", text.Printable(changed.String()), text.PrintableLines(err.Error()))
		}
	}
	if c.dryRun {
		c.printf("\nClaims with no obstacle in this dry run: %d of %d.\n", len(claims)-len(failures), len(claims))
		return changesAreLeft("would be", failures)
	}
	// The passes of a claim that is gone may have been undone through another claim of the same storage.
	left, err := c.changedClaims(ctx)
	if err != nil {
		return fmt.Errorf("whether any pass is left is not known: %w", err)
	}
	undone := len(claims)
	for _, changed := range claims {
		if slices.ContainsFunc(left, func(l changedClaim) bool { return l.NamespacedName == changed.NamespacedName }) {
			undone--
		}
	}
	c.printf("\nClaims undone: %d of %d.\n", undone, len(claims))
	return changesAreLeft("are", left)
}

func changesAreLeft(verb string, claims []changedClaim) error {
	if len(claims) == 0 {
		return nil
	}
	return fmt.Errorf("changes %s left in these claims:\n%s", verb, describeChanged(claims))
}

func describeChanged(claims []changedClaim) string {
	var d description
	for _, changed := range claims {
		d.line("  %s, passes: %d", changed.String(), changed.passes)
	}
	return d.String()
}

// runOne undoes one claim. If its volume has been bound to another claim since the passes, it goes through that one.
func (c *undoCall) runOne(ctx context.Context, changed changedClaim) (err error) {
	name := changed.NamespacedName
	if changed.volume != "" {
		pv, err := c.core.PersistentVolumes().Get(ctx, changed.volume, metav1.GetOptions{})
		if err != nil {
			return failed("read PersistentVolume "+changed.volume, err)
		}
		if pv.Status.Phase != corev1.VolumeBound {
			return fmt.Errorf("it is gone, and its changes stay in PersistentVolume %s: bind that to a claim, and run this again", pv.Name)
		}
		name = cluster.NewVolume(pv).Claim
	}
	one := *c
	one.session = c.in(name.Namespace)
	one.claim, err = one.session.claim(ctx, name.Name)
	if err != nil {
		return err
	}
	return one.run(ctx, nil)
}

// changedClaims reads the cluster's passes and records, a page at a time.
func (s *session) changedClaims(ctx context.Context) ([]changedClaim, error) {
	claims := map[types.NamespacedName]changedClaim{}
	add := func(name types.NamespacedName, volume string, passes int) {
		claims[name] = changedClaim{name, cmp.Or(claims[name].volume, volume), claims[name].passes + passes}
	}
	err := s.eachPass(ctx, "", func(pass history.Pass) {
		if !pass.Undo.Done || pass.Undo.Shortfall != "" {
			add(types.NamespacedName{Namespace: pass.Claim.Namespace, Name: pass.Claim.Name}, pass.Volume, 1)
		}
	})
	if err != nil {
		return nil, err
	}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return s.in(metav1.NamespaceAll).listRecords(ctx, options)
	})
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object, ok := item.(*unstructured.Unstructured)
		if !ok {
			return fmt.Errorf("the list of VolumeOwnerships holds a %T", item)
		}
		status, unreadable := statusOf(object) // The undo of that claim will report the error.
		passes := len(status.Journals)
		if status.EmptyTop != nil {
			passes++
		}
		if passes > 0 || unreadable != nil || len(status.IncompleteUndos) > 0 {
			add(claimOf(object), "", passes)
		}
		return nil
	})
	return slices.SortedFunc(maps.Values(claims), func(a, b changedClaim) int { return cmp.Compare(a.String(), b.String()) }), err
}
