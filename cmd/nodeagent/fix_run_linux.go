package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func (c *fixCall) run(cmd *cobra.Command, format cli.Format) error {
	ctx, began := cmd.Context(), time.Now()
	view := cli.NewProgressLine(cmd.ErrOrStderr())
	out := newPrinter(cmd.OutOrStdout(), format, view, control.NewChange)
	options := perms.Options{Workers: c.workers, DryRun: c.dryRun, Progress: new(perms.Progress)}
	if c.dryRun {
		options.BeforeChange = func(batch []perms.Change) error { return out.list(batch...) }
	}

	stop := showProgress(view, fixVerb(c.dryRun), func() reading { return readProgress(options.Progress) })
	result, err := await(ctx, func() (*perms.Result, error) { return c.fix(ctx, options) })
	stop()
	if _, wrongCall := errors.AsType[wrongPathError](err); wrongCall {
		return cli.Usagef("%w", err)
	}

	summary := c.summarize(result, options.Progress.Counts(), err, ctx.Err() != nil, time.Since(began))
	if summary.began || format == cli.JSON {
		if err := out.end(summary); err != nil {
			return err
		}
	}
	if summary.Error != "" {
		return errors.New(summary.Error)
	}
	return nil
}

// fix makes every call that can hang. The result is nil if no pass began.
func (c *fixCall) fix(ctx context.Context, options perms.Options) (_ *perms.Result, err error) {
	tree, err := perms.Open(ctx, c.path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tree.Close() }()
	if err := c.check(ctx, tree); err != nil {
		return nil, err
	}
	// A user can link any file of the same mount into PATH, and must not come to own it.
	if c.target.Owner != nil {
		wholeMount, err := isMountPoint(c.path)
		if err != nil {
			return nil, fmt.Errorf("finding out whether %s is a mount point: %w", text.Quote(c.path), err)
		}
		c.target.SubPath = !wholeMount
	}
	if c.journal != "" && !c.dryRun {
		file, openErr := journal.OpenFile(ctx, c.journal)
		if openErr != nil {
			return nil, openErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		options.BeforeChange = file.Append
	}
	result, err := tree.Fix(ctx, c.target, options)
	return &result, err
}

// wrongPathError is a wrong call that only the storage could show.
type wrongPathError struct{ error }

// declinedError is a PATH that fix will not change without being told to.
type declinedError struct{ error }

// check returns an error if the pass must not begin.
func (c *fixCall) check(ctx context.Context, tree *perms.Tree) error {
	top, err := tree.Look(ctx, c.target)
	if err != nil {
		return err
	}
	resolved, err := realPath(c.path)
	if err != nil {
		return err
	}
	switch {
	case !top.IsDir:
		return fmt.Errorf("%s is not a directory", text.Quote(c.path))
	case resolved == "/":
		return wrongPathError{fmt.Errorf("%s is the root of this machine's file system", text.Quote(c.path))}
	case c.journal != "" && liesIn(c.journal, c.path):
		return wrongPathError{fmt.Errorf("the journal must lie outside %s, whose users could change it", text.Quote(c.path))}
	case c.target.Rule == perms.Kubelet:
		return nil
	}
	if why := whyDecline(top, c.target); why != "" {
		return declinedError{fmt.Errorf("%s (%s) %s", text.Quote(c.path), top.Attrs, why)}
	}
	return nil
}

// whyDecline says why the rule safe leaves a top directory, and which flag overrides that. It is empty if the pass may run.
func whyDecline(top perms.Top, target perms.Target) string {
	keepsOwner := target.Owner != nil && top.UID != target.Owner.UID && !target.Owner.Takes(top.UID)
	changesMode := !top.KeepsMode(target)
	ofOtherGroup := top.Claimed() && !top.Provisioned() && top.GID != target.Group
	switch {
	case top.PrivateFor(target) && keepsOwner:
		return fmt.Sprintf("is private to user %d, and was left as it is; without --from-root, --owner takes it", top.UID)
	case top.Private && changesMode:
		return "is private, and was left as it is; --rule kubelet opens it and all in it to the group"
	case top.ExtendedACL:
		return "has an ACL whose mask chmod would move, and was left as it is; --rule kubelet changes it all the same"
	case top.ClosedTo(target) && changesMode:
		return fmt.Sprintf("is closed to group %d, and was left as it is; --regroup opens it, and all in it that is not private", target.Group)
	case ofOtherGroup && changesMode && !target.Pinned:
		return fmt.Sprintf("belongs to group %d, and was left as it is; --regroup gives it to group %d", top.GID, target.Group)
	default:
		return ""
	}
}

func realPath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = dir + "/" + path // Cleaning would misread ".." after a link.
	}
	return filepath.EvalSymlinks(path)
}

func isMountPoint(path string) (bool, error) {
	resolved, err := realPath(path)
	if err != nil {
		return false, err
	}
	return mountinfo.Mounted(resolved)
}

// liesIn compares directories rather than names, and so sees through links and
// through other mounts of dir.
func liesIn(file, dir string) bool {
	want, err := os.Stat(dir)
	if err != nil {
		return false
	}
	parent, _ := filepath.Split(file)
	for at, err := realPath(parent); err == nil && at != "/"; at = filepath.Dir(at) {
		if info, err := os.Stat(at); err == nil && os.SameFile(info, want) {
			return true
		}
	}
	return false
}
