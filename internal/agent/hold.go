//go:build linux

package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// holdFor returns the hold that keeps what an undo restores from being fixed again. None
// is needed for a dry run, nor where the agent is switched off or in Audit mode.
func (a *Agent) holdFor(via inventory.PodMount, request executor.UndoRequest, records record.Records) (hold record.Hold, needed bool) {
	subPath := request.Restores(via.Key)
	annotated := via.Request.AnnotatedFor(subPath)
	hold = record.Hold{
		SubPath: record.Name(subPath), Pin: annotated.Group, Owner: annotated.Owner, Rescan: annotated.Rescan,
		At: new(metav1.Now().Rfc3339Copy()),
	}
	for _, earlier := range records.Of("").Holds {
		if earlier.SubPath == hold.SubPath {
			hold.Groups = append(hold.Groups, earlier.Groups...)
		}
	}
	own := records.Of(record.Name(via.Key.SubPath))
	if own.Completed != nil {
		hold.Groups = append(hold.Groups, own.Completed.Group)
	}
	if own.InProgress != nil {
		hold.Groups = append(hold.Groups, own.InProgress.Group)
	}
	for _, m := range a.board.Get(via.Key).Mounts {
		if m.Unresolved != nil {
			continue
		}
		if m.Group != nil && !m.Request.Pod.Helper {
			hold.Groups = append(hold.Groups, *m.Group)
		}
		needed = needed || policy.Decide(m.Request, nil).State != policy.Disabled && m.Request.Mode() != config.ModeAudit
	}
	slices.Sort(hold.Groups)
	hold.Groups = slices.Compact(hold.Groups)
	return hold, needed && !request.DryRun
}

// putHold tries for a while, since an API server that is slow or has just started is no reason to give an undo up.
func (a *Agent) putHold(ctx context.Context, root record.Ref, hold record.Hold) error {
	var status record.Status
	var err error
	_ = wait.PollUntilContextTimeout(ctx, time.Second, holdTimeout, true, func(ctx context.Context) (bool, error) {
		status, err = a.records.Update(ctx, root, record.PutHold(hold))
		return err == nil, nil
	})
	if err == nil && !slices.ContainsFunc(status.Holds, func(h record.Hold) bool { return h.SubPath == hold.SubPath }) {
		err = fmt.Errorf("the claim has reached the limit of %d holds; switch the agent off for the claim instead", record.MaxHolds)
	}
	return err
}
