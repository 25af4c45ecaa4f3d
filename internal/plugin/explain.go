package plugin

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

type explainCall struct {
	container string
	access    explain.Access
	timeout   time.Duration
}

func newExplainCommand(o *options) *cobra.Command {
	var call explainCall
	cmd := &cobra.Command{
		Use:   "explain (POD | job/NAME | deployment/NAME) [PATH]",
		Short: "Say why a pod is denied its files, and what cures it",
		Long: `Name the directory or file that denies the pod, say why the agent has left it
or has not seen it, and give the command that cures it.

Without PATH, it reads up to 10,000 entries of each claim that the pod mounts.
It also names a directory that PostgreSQL or git must own, and what denies an
image that drops from root to another user.

PATH is as the container sees it. Nothing runs in the pod itself, so its image
needs no shell, and it may have ended. A short-lived pod with the same user,
groups and mount looks for it. That changes nothing, and reads no file.

The exit status is 0 whether the access is allowed or denied.`,
		Example: `  kubectl rwx-fsgroup explain job/train
  kubectl rwx-fsgroup explain notebook-0 /data/models/best.pt
  kubectl rwx-fsgroup explain web-0 /srv/index.html -c nginx --access read`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: completeArgs(o.completeNames("pods"), o.completeFromPod(claimMountPoints, cobra.ShellCompDirectiveNoSpace)),
	}
	cmd.Flags().StringVarP(&call.container, "container", "c", "", "the container's `name` (default all, or the first that has PATH on a claim)")
	cmd.Flags().Var(&call.access, "access", "check only this (default both)")
	cli.CompleteFlag(cmd, "access", string(explain.Read), string(explain.Write))
	cli.CompleteFlagFunc(cmd, "container", o.completeFromPod(containerNames, cobra.ShellCompDirectiveDefault))
	output := addOutputFlag(cmd)
	addTimeoutFlag(cmd, &call.timeout, 3*time.Minute)
	o.addHelperFlags(cmd)
	cmd.RunE = o.run(func(ctx context.Context, s *session, args []string) error {
		ctx, cancel := withTimeout(ctx, call.timeout)
		defer cancel()
		explanation, err := call.run(ctx, s, args[0], args[1:])
		if err != nil {
			return err
		}
		if flags := clusterFlags(cmd); len(flags) > 0 && commandGoesToCluster(explanation) {
			explanation.Notes = slices.Insert(explanation.Notes, 0, "Give that command the same "+strings.Join(flags, " and ")+", or it may go to another cluster.")
		}
		return s.write(*output, explanation)
	})
	return cmd
}

// commandGoesToCluster reports whether the remedy's command is one of kubectl's. A remedy by hand, such as chmod, runs in the pod.
func commandGoesToCluster(e explain.Explanation) bool {
	byHand := len(e.Remedies) > 0 && e.Remedies[0].Kind == policy.ByHand
	return e.Command != "" && !byHand
}

// run explains the one path that is given, or else all of the pod's mounts of claims.
func (call explainCall) run(ctx context.Context, s *session, target string, paths []string) (none explain.Explanation, _ error) {
	for _, name := range paths {
		if !path.IsAbs(name) {
			return none, cli.Usagef("%s is not an absolute path, as the container sees it", text.Quote(name))
		}
		if !utf8.ValidString(name) {
			return none, cli.Usagef("%s is not UTF-8, which the API cannot carry: ask about its directory", text.Quote(name))
		}
	}
	pod, err := s.podOf(ctx, target)
	if err != nil {
		return none, err
	}
	mounts, err := candidateMounts(pod, call.container)
	if err != nil {
		return none, err
	}
	if len(paths) == 0 {
		return call.survey(ctx, s, distinctMounts(mounts))
	}
	mount, err := findMount(mounts, paths[0])
	if err != nil {
		return none, err
	}
	return call.ask(ctx, s, mount, paths[0])
}

// survey returns the explanation of the first mount that denies the pod. If none does, it
// returns the first whose answer is not Allowed, such as Unknown, or else the first of all.
func (call explainCall) survey(ctx context.Context, s *session, mounts []containerMount) (chosen explain.Explanation, _ error) {
	for i, mount := range mounts {
		e, err := call.ask(ctx, s, mount, "")
		if err != nil || e.Answer == explain.Denied || e.Answer == explain.NotOwner {
			return e, err
		}
		isWorse := chosen.Answer == explain.Allowed && e.Answer != explain.Allowed
		if i == 0 || isWorse {
			chosen = e
		}
	}
	if len(mounts) > 1 {
		chosen.Notes = append(chosen.Notes, fmt.Sprintf("All of these mounts were checked: %.1000q.", mountPoints(mounts)))
	}
	return chosen, nil
}

// ask explains a path of a mount. Without a name, the helper chooses one.
func (call explainCall) ask(ctx context.Context, s *session, mount containerMount, name string) (none explain.Explanation, err error) {
	mount.SubPath, err = mount.expandedSubPath()
	if err != nil {
		return none, err
	}
	c, err := s.claim(ctx, mount.Claim)
	if err != nil {
		return none, err
	}
	subject, caveat := mount.subject(c.volume)
	observer, dropsTo := subject, mount.dropsTo()
	mayBeRoot := subject.UID == nil || *subject.UID == 0
	if mayBeRoot && dropsTo != nil {
		observer = explain.Subject{Identity: *dropsTo}
	}
	trace, err := call.follow(ctx, s, c, mount, observer, name)
	if err != nil {
		return none, err
	}
	if err := keepOnMount(&trace, mount); err != nil {
		return none, err
	}

	question := explain.Question{
		Trace: trace, Who: fmt.Sprintf("Container %s of pod %s", mount.container.Name, mount.pod.Name), Subject: subject, Access: call.access, DropsTo: dropsTo,
		RandomLevel: mount.seLinuxOptions().Level == "", OwnType: mount.hasOwnType(),
	}
	explanation := explain.Explain(question, func(denied explain.Step) explain.Agent { return s.agentOf(ctx, c, mount, trace.Mount, denied) })
	if caveat != "" {
		explanation.Identity += " (" + caveat + ")"
	}
	if above := path.Dir(trace.Mount.Point); explanation.Answer == explain.Allowed && above != "/" {
		explanation.Notes = append(explanation.Notes, "The directory "+text.Quote(above)+" is the container's own, and was not checked.")
	}
	return explanation, nil
}
