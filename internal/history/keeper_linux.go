package history

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// KeeperConfig is what a Keeper needs.
type KeeperConfig struct {
	Store
	Node     string
	Journals *journal.Store
	Log      *slog.Logger
	// Failed is told of each try at the API that fails. It must not block.
	Failed func()
}

// Keeper keeps the VolumeOwnershipPasses of one node in step with the journals on that node.
type Keeper struct {
	KeeperConfig
	queue workqueue.TypedRateLimitingInterface[struct{}]

	mu sync.Mutex
	// unended has this process's passes whose end is not in the API: nil while one runs, and then its outcome.
	unended map[string]*ending
	syncErr error
}

// ending is how a pass has ended.
type ending struct {
	pass Pass
	Outcome
	at time.Time
	// changedNothing says that the pass is of no use to an undo.
	changedNothing bool
}

// NewKeeper returns a Keeper, which needs Run.
func NewKeeper(config KeeperConfig) *Keeper {
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[struct{}](200*time.Millisecond, 15*time.Second)
	return &Keeper{KeeperConfig: config, queue: workqueue.NewTypedRateLimitingQueue(retries), unended: map[string]*ending{}}
}

// Run calls Sync until ctx ends: at the start, when the end of a pass could not be written,
// and when the journals' space is short. It calls synced after each.
func (k *Keeper) Run(ctx context.Context, synced func()) {
	go func() {
		defer k.queue.ShutDown()
		for ctx.Err() == nil {
			k.queue.Add(struct{}{})
			select {
			case <-k.Journals.Dropped():
			case <-ctx.Done():
			}
		}
	}()
	for {
		item, shutDown := k.queue.Get()
		if shutDown {
			return
		}
		if err := k.Sync(ctx); err == nil {
			k.queue.Forget(item)
		} else if ctx.Err() == nil {
			k.Failed()
			k.Log.Debug("The node's passes cannot be brought up to date yet", "error", err)
			k.queue.AddRateLimited(item)
		}
		k.queue.Done(item)
		synced()
	}
}

// Ready says why the agent cannot keep passes, if the last Sync lacked the CRD or a right.
func (k *Keeper) Ready() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if cluster.IsInstallFault(k.syncErr) {
		return k.syncErr
	}
	return nil
}

// Sync ends the node's passes that no longer run, as after a kill, and marks those whose journal is lost.
func (k *Keeper) Sync(ctx context.Context) error {
	k.mu.Lock()
	endings := slices.Collect(maps.Values(k.unended))
	orphans := sets.New(k.Journals.Needed()...).Difference(sets.KeySet(k.unended))
	k.mu.Unlock()
	passes, err := k.List(ctx, nodeLabel+"="+record.ShortHash(k.Node))
	if err == nil {
		for _, pass := range passes {
			orphans.Delete(pass.Name)
		}
		for name := range orphans { // Its PersistentVolume was deleted, or another node has dropped it.
			k.Journals.MarkUndone(name)
		}
	}
	for _, end := range endings {
		if end != nil {
			err = errors.Join(err, k.end(ctx, *end))
		}
	}
	for _, pass := range passes {
		err = errors.Join(err, k.syncPass(ctx, pass))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.syncErr = err
	return err
}

// syncPass ends a pass that an earlier process left running, or notes that its journal is lost.
func (k *Keeper) syncPass(ctx context.Context, pass Pass) error {
	k.mu.Lock()
	_, isOfThisProcess := k.unended[pass.Name]
	k.mu.Unlock()
	switch {
	case isOfThisProcess:
		return nil
	case pass.Ended.IsZero():
		return k.end(ctx, ending{pass: pass, Outcome: Outcome{Result: string(report.PassInterrupted)}, at: time.Now()})
	case pass.Journal.Location != OnNode:
		return nil
	}
	if _, _, err := k.ownFiles(pass); !errors.Is(err, journal.ErrNoJournal) {
		return nil
	}
	k.Log.Warn("The journal of a pass is lost", "pass", pass.Name, "namespace", pass.Claim.Namespace, "claim", pass.Claim.Name)
	return k.Update(ctx, pass, func(s *Status) { s.Journal.Location = Lost })
}

// end deletes a pass that changed nothing, and writes the end of any other.
func (k *Keeper) end(ctx context.Context, end ending) (err error) {
	if end.changedNothing {
		err = k.drop(ctx, Passes{end.pass})
	} else {
		err = k.writeEnd(ctx, end)
	}
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.unended, end.pass.Name)
	return nil
}

// writeEnd writes a pass's outcome with the copy of its journal, and drops the scope's passes that are too many.
func (k *Keeper) writeEnd(ctx context.Context, end ending) error {
	pass := end.pass
	ofScope, err := k.List(ctx, scopeLabel+"="+pass.meta.Labels[scopeLabel])
	if err != nil {
		return err
	}
	at := slices.IndexFunc(ofScope, func(p Pass) bool { return p.Name == pass.Name })
	if at < 0 {
		return nil
	}
	// Only older passes are dropped, since this one is to carry their sum.
	current, excess := ofScope[at], ofScope[:at+1].excess()
	kept := current.Journal
	// The end is there already if an earlier try has lost its answer, or could not drop the excess.
	if current.Ended.IsZero() {
		if kept, err = k.finalJournal(ctx, current); err != nil {
			return err
		}
		dropped := ofScope.DroppedByScope()[pass.Path()].plus(excess)
		err = k.Update(ctx, current, func(s *Status) {
			if s.Ended.IsZero() {
				s.Ended, s.Outcome = metav1.NewTime(end.at), end.Outcome
				s.Journal, s.Dropped = kept, dropped
			}
		})
		if err != nil {
			return err
		}
	}
	if kept.Location == Copied && !kept.Privileged {
		k.Journals.MarkCopied(pass.Name)
	}
	return k.drop(ctx, excess)
}

// finalJournal copies a journal if there is room. One that cannot be read is left on the node, where an undo will say why.
func (k *Keeper) finalJournal(ctx context.Context, pass Pass) (Journal, error) {
	if pass.Journal.Location != OnNode {
		return pass.Journal, nil
	}
	size, err := k.Journals.Size(pass.Name)
	if errors.Is(err, journal.ErrNoJournal) {
		return Journal{Location: Lost}, nil
	}
	onNode := Journal{Location: OnNode, Size: size}
	if hasRoom, err := k.hasRoom(ctx, pass, size); err != nil || !hasRoom {
		return onNode, err
	}
	data, readErr := k.Journals.Read(pass.Name)
	privileged, decodeErr := hasPrivileges(ctx, data)
	if readErr != nil || decodeErr != nil {
		return onNode, ctx.Err()
	}
	return Journal{Location: Copied, Size: size, Copy: data, Privileged: privileged}, nil
}

// hasPrivileges reports whether a journal has a device, or a file with set-ID bits or capabilities.
func hasPrivileges(ctx context.Context, data []byte) (bool, error) {
	decoded, err := journal.Decode(ctx, data)
	if err != nil {
		return false, err
	}
	for change, err := range decoded.Changes() {
		if err != nil {
			return false, err
		}
		if change.Seal != nil || change.Type&fs.ModeDevice != 0 {
			return true, nil
		}
	}
	return false, nil
}

func (k *Keeper) drop(ctx context.Context, passes Passes) error {
	for _, pass := range passes {
		if err := k.Client.DeletePass(ctx, k.Namespace, pass.Name); err != nil {
			return err
		}
		k.Journals.Remove(pass.Name)
	}
	return nil
}
