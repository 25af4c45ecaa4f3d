package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

type rescanCall struct {
	*session
	claim   claim
	dryRun  bool
	timeout time.Duration

	work record.Work
	// before is the record as it was when the work was asked for.
	before record.Status
}

func newRescanCommand(o *options) *cobra.Command {
	var call rescanCall
	cmd := &cobra.Command{
		Use:   "rescan CLAIM",
		Short: "Have the agent check every file of a claim again, and fix it",
		Long: `Ask the agent for one more pass over a claim, wait for it, and print what it
changed and what it left. Use it after a restore, or after a root container
has written to the volume. It also ends the hold that an undo has set.

This sets the annotation rwx-fsgroup/rescan, or with --dry-run
rwx-fsgroup/preview. If no running pod of the volume's group mounts the whole
claim, it starts one for the time. The request stands if you stop waiting.`,
		Example: `  kubectl rwx-fsgroup rescan datasets --dry-run
  kubectl rwx-fsgroup rescan datasets`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeArgs(o.completeNames("persistentvolumeclaims")),
	}
	cmd.Flags().BoolVar(&call.dryRun, "dry-run", false, "count what would change, with examples, and change nothing in the volume")
	output := addOutputFlag(cmd)
	addTimeoutFlag(cmd, &call.timeout, 6*time.Hour)
	o.addHelperFlags(cmd)
	cmd.RunE = o.run(func(ctx context.Context, s *session, args []string) (err error) {
		call.session = s
		if call.claim, err = s.claim(ctx, args[0]); err != nil {
			return err
		}
		ctx, cancel := withTimeout(ctx, call.timeout)
		defer cancel()
		pass, err := call.run(ctx)
		if pass != nil {
			s.progress.clear()
			err = errors.Join(output.write(s.out, rescanResult{pass, call.dryRun}), err)
		}
		return err
	})
	return cmd
}

type rescanResult struct {
	*record.Pass
	dryRun bool
}

func (r rescanResult) String() string {
	var d description
	if r.dryRun {
		d.pass("Dry run", *r.Pass, true)
	} else {
		d.pass("Rescanned", *r.Pass, false)
	}
	return d.String()
}

func (c *rescanCall) run(ctx context.Context) (pass *record.Pass, err error) {
	if c.before, _, err = c.record(ctx, c.claim); err != nil {
		return nil, err
	}
	helper := newPausedHelper(c.claim, "")
	request, unread := c.request(ctx, c.claim, cluster.NewPod(helper))
	v := policy.Decide(request, nil)
	// A subPath may be switched on by itself, and a whole namespace by its labels.
	disabled := v.State == policy.Disabled && len(v.Leave) == 0 && !slices.Contains(unread, unreadLabels)
	if disabled || v.State == policy.InvalidAnnotation {
		return nil, fmt.Errorf("the agent leaves %s alone: %s. %s", c.claim, v.Cause, v.Remedy)
	}
	users, err := c.users(ctx, c.claim)
	if err != nil {
		return nil, err
	}
	askAndWait := func() (err error) {
		if err = c.ask(ctx, request); err == nil {
			pass, err = c.await(ctx)
		}
		return err
	}
	switch {
	case slices.ContainsFunc(users, c.serves):
		err = askAndWait()
	case !c.usedBySubPaths():
		err = c.withHelper(ctx, helper, "to mount the claim", askAndWait)
	case len(users) > 0:
		err = askAndWait()
	default: // Mounting them here would bring back those that were deleted, since kubelet creates a subPath.
		if err = c.ask(ctx, request); err == nil {
			err = fmt.Errorf("%s is used through subPaths, and no pod mounts one now: each is served when a pod next mounts it", c.claim)
		}
	}
	return pass, err
}

// serves reports whether the pass can be expected to run through a pod's mount.
func (c *rescanCall) serves(u user) bool {
	group := c.before.ServedFor("").Group
	if group != nil && !hasScope(u.Pod, c.claim.Name, "") { // Its subPaths are only a part of what was fixed.
		return false
	}
	return u.FSGroup != nil && *u.FSGroup == ptr.Deref(group, *u.FSGroup)
}

// usedBySubPaths reports whether the record knows of subPaths alone.
func (c *rescanCall) usedBySubPaths() bool {
	isRoot := func(served record.Served) bool { return served.SubPath == "" && served.Group != nil }
	isSubPath := func(served record.Served) bool { return served.SubPath != "" }
	return !slices.ContainsFunc(c.before.Served, isRoot) && slices.ContainsFunc(c.before.Served, isSubPath)
}

// ask sets the annotation where it counts.
func (c *rescanCall) ask(ctx context.Context, request policy.Request) error {
	key := policy.AnnotationRescan
	c.work = record.Work{Kind: record.RequestedRescan, ID: time.Now().UTC().Format("20060102T150405Z-") + rand.String(5)}
	if c.dryRun {
		key, c.work.Kind = policy.AnnotationPreview, record.Preview
	}
	patch, _ := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Annotations: map[string]string{key: c.work.ID}}}) // Strings cannot fail.
	options := metav1.PatchOptions{FieldManager: "kubectl-" + cluster.AgentName}
	object := c.claim.String()
	var err error
	if !request.CountsOnClaim(key) || c.claim.volume.Annotations[key] != "" {
		object = "PersistentVolume " + c.claim.Volume
		if _, err = c.core.PersistentVolumes().Patch(ctx, c.claim.Volume, types.MergePatchType, patch, options); err != nil {
			return fmt.Errorf("%w\nFor this volume the annotation counts only on the PersistentVolume, not on the claim", failed("annotate "+object, err))
		}
	} else if _, err = c.core.PersistentVolumeClaims(c.claim.Namespace).Patch(ctx, c.claim.Name, types.MergePatchType, patch, options); err != nil {
		return failed("annotate "+object, err)
	}
	c.progress.say("Set %s=%s on %s.", key, c.work.ID, object)
	return nil
}
