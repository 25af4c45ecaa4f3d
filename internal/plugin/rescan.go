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
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

type rescanCall struct {
	*session
	claim   claim
	dryRun  bool
	timeout time.Duration

	// id is the annotation's new value, and before the records as they were when it was set.
	id     string
	before record.Records
	// policyInput is the input of the agent's policy, with a helper as the pod. unread names what it lacks.
	policyInput policy.Request
	unread      []string
	// mayNotCount says that the annotation is on the claim, and that settings which could not be read may ignore it there.
	mayNotCount bool
	hasHelper   bool
	mounted     mountedScopes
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
		call.claim, err = s.claim(ctx, args[0])
		if err != nil {
			return err
		}
		ctx, cancel := withTimeout(ctx, call.timeout)
		defer cancel()
		pass, err := call.run(ctx)
		if pass != nil {
			err = errors.Join(s.write(*output, rescanResult{pass, call.dryRun}), err)
		}
		return err
	})
	return cmd
}

type rescanResult struct {
	*record.Pass
	dryRun bool
}

// MarshalJSON gives the pass alone, with text that is safe to print as YAML too.
func (r rescanResult) MarshalJSON() ([]byte, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(r.Pass)
	if err != nil {
		return nil, err
	}
	return json.Marshal(makePrintable(fields))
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
	c.before, err = c.records(ctx, c.claim, "")
	if err != nil {
		return nil, err
	}
	helper := newPausedHelper(c.claim)
	c.policyInput, c.unread = c.request(ctx, c.claim, cluster.NewPod(helper))
	v := policy.Decide(c.policyInput, nil)
	// A subPath may be switched on by itself, and a whole namespace by its labels.
	disabled := v.State == policy.Disabled && len(v.Leave) == 0 && !slices.Contains(c.unread, unreadLabels)
	if disabled || v.State == policy.InvalidAnnotation {
		return nil, fmt.Errorf("the agent leaves %s alone: %s. %s", c.claim, v.Cause, v.Remedy)
	}
	writers, err := c.writers(ctx, c.claim)
	if err != nil {
		return nil, err
	}
	askAndWait := func() error {
		if err := c.ask(ctx); err != nil {
			return err
		}
		c.mounted = c.scopesOf(writers)
		var err error
		pass, err = c.await(ctx)
		return err
	}
	switch {
	case slices.ContainsFunc(writers, c.suffices):
		err = askAndWait()
	case !c.usedBySubPaths():
		c.hasHelper = true
		copySELinuxOfWriters(helper, c.claim, writers)
		err = c.withHelper(ctx, helper, "to mount the claim", askAndWait)
	case len(writers) > 0:
		err = askAndWait()
	default: // Mounting them here would bring back those that were deleted, since kubelet creates a subPath.
		if err = c.ask(ctx); err == nil {
			err = fmt.Errorf("%s is used through subPaths, and no pod mounts one now: each gets its pass when a pod next mounts it", c.claim)
		}
	}
	return pass, err
}

// suffices reports whether the pass can be expected to run through a pod's mount.
func (c *rescanCall) suffices(w writer) bool {
	if w.FSGroup == nil {
		return false
	}
	completed := c.before.Of("").Completed
	if completed == nil {
		return true
	}
	// The whole volume has had a pass, so a pod with only subPaths would leave a part unchecked.
	return *w.FSGroup == completed.Group && writesWholeVolume(w.Pod, c.claim.Name)
}

// usedBySubPaths reports whether the records know of subPaths alone.
func (c *rescanCall) usedBySubPaths() bool {
	return c.before.Of("").Completed == nil && len(c.before) > 1
}

func (c *rescanCall) annotation() string {
	if c.dryRun {
		return policy.AnnotationPreview
	}
	return policy.AnnotationRescan
}

// ask sets the annotation where it counts.
func (c *rescanCall) ask(ctx context.Context) error {
	key := c.annotation()
	c.id = time.Now().UTC().Format("20060102T150405Z-") + rand.String(5)
	patch, _ := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Annotations: map[string]string{key: c.id}}}) // Strings cannot fail.
	options := metav1.PatchOptions{FieldManager: "kubectl-" + cluster.AgentName}
	object := c.claim.String()
	// A value on the PersistentVolume overrides the claim's.
	if onVolume := !c.policyInput.CountsOnClaim(key) || c.claim.volume.Annotations[key] != ""; onVolume {
		object = "PersistentVolume " + c.claim.Volume
		if _, err := c.core.PersistentVolumes().Patch(ctx, c.claim.Volume, types.MergePatchType, patch, options); err != nil {
			return fmt.Errorf("%w\nFor this volume the annotation counts only on the PersistentVolume, not on the claim", failed("annotate "+object, err))
		}
	} else {
		c.mayNotCount = slices.Contains(c.unread, unreadSettings)
		if _, err := c.core.PersistentVolumeClaims(c.claim.Namespace).Patch(ctx, c.claim.Name, types.MergePatchType, patch, options); err != nil {
			return failed("annotate "+object, err)
		}
	}
	c.progress.say("Set %s=%s on %s.", key, c.id, object)
	return nil
}
