package plugin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// maxTraceBytes is more than a path of 4,096 bytes makes, unless links lengthen it.
const maxTraceBytes = 8 << 20

// follow returns what an observer finds on the way to a path of the mount. Without a name, that is
// PostgreSQL's data directory, or else the entry that the helper finds to be the worst.
func (call explainCall) follow(ctx context.Context, s *session, c claim, m containerMount, observer explain.Subject, name string) (explain.Trace, error) {
	if name = cmp.Or(name, m.postgresData()); name != "" {
		trace, err := s.trace(ctx, c, m, observer, name, nil)
		trace.Path = name
		if path.Clean(name) == m.postgresData() {
			trace.OwnerFor = explain.PostgreSQL
		}
		return trace, err
	}
	flags := []string{"--survey"}
	if call.access != explain.Usual {
		flags = append(flags, "--access="+string(call.access))
	}
	trace, err := s.trace(ctx, c, m, observer, m.point, flags)
	if err == nil && !m.contains(trace.Path) { // In the container, another mount hides the entry that the helper has chosen.
		return call.follow(ctx, s, c, m, observer, m.point)
	}
	return trace, err
}

// keepOnMount drops the steps outside the mount, which are directories of the helper's own image.
// It fails if a link has led the helper to something else than the container would find.
func keepOnMount(trace *explain.Trace, m containerMount) error {
	trace.Steps = slices.DeleteFunc(trace.Steps, func(step explain.Step) bool {
		_, onMount := trace.Mount.Relative(step.Path)
		return !onMount
	})
	isHidden := func(step explain.Step) bool { return !m.contains(step.Path) }
	if trace.Mount.Point != m.point || slices.ContainsFunc(trace.Steps, isHidden) {
		return fmt.Errorf("%s leads out of the mount %s through a symbolic link: ask about the link's target", text.Quote(trace.Path), text.Quote(m.point))
	}
	return nil
}

// trace has a helper pod follow a path. A writable claim is best, since the storage's server then answers
// for a write too. But SELinux would relabel that, so where the pod names a level, or the guard finds
// SELinux on the node, the claim is read-only.
func (s *session) trace(ctx context.Context, c claim, m containerMount, observer explain.Subject, name string, flags []string) (explain.Trace, error) {
	why := "to look at " + text.Quote(name) + " as pod " + m.pod.Name + " sees it"
	if m.ReadOnly {
		return s.runTracePod(ctx, withReadOnlyClaim(m.tracePod(c, observer, name, flags...)), why)
	}
	if m.seLinuxOptions().Level == "" {
		if trace, err := s.runTracePod(ctx, withSELinuxGuard(m.tracePod(c, observer, name, flags...)), why); !errors.Is(err, cli.ErrUnderSELinux) {
			return trace, err
		}
	}
	helper := withReadOnlyClaim(m.tracePod(c, observer, name, slices.Concat(flags, []string{"--as-if-writable"})...))
	return s.runTracePod(ctx, helper, why+", through a read-only mount, which SELinux does not relabel")
}

// runTracePod runs a helper to its end, and returns the trace in its log.
func (s *session) runTracePod(ctx context.Context, helper *corev1.Pod, why string) (trace explain.Trace, err error) {
	err = s.withHelper(ctx, helper, why, func() error {
		state, err := s.awaitHelper(ctx, helper, "finish", hasEnded)
		if err != nil {
			return err
		}
		options := &corev1.PodLogOptions{Container: helperContainer, LimitBytes: new(int64(maxTraceBytes))}
		logs := s.core.Pods(helper.Namespace).GetLogs(helper.Name, options).Do(ctx)
		if err := logs.Error(); err != nil {
			return failed("read the log of pod "+helper.Name, err)
		}
		printed, _ := logs.Raw()
		if state.Terminated.ExitCode == cli.ExitWrongCall { // It does not know one of the flags.
			return fmt.Errorf("pod %s could not follow the path: %w\n%.1000s", helper.Name, errOldImage, printed)
		}
		if json.Unmarshal(printed, &trace) != nil || len(trace.Steps) == 0 {
			return fmt.Errorf("pod %s could not follow the path: %.1000s", helper.Name, printed)
		}
		return nil
	})
	return trace, err
}

// tracePod returns a helper with the container's node, mount, groups and user. In place of root it gets any other user.
func (m containerMount) tracePod(c claim, subject explain.Subject, name string, flags ...string) *corev1.Pod {
	mount := corev1.VolumeMount{MountPath: m.point, SubPath: m.SubPath, ReadOnly: m.ReadOnly}
	// Kubelet expands $(NAME) in a command.
	helper := newHelper(c, mount, slices.Concat([]string{"explain", "--trace"}, flags, []string{"--", strings.ReplaceAll(name, "$", "$$")})...)
	helper.Labels[cluster.ExplainLabel] = "true"
	spec, security := &helper.Spec, helper.Spec.SecurityContext
	spec.NodeName, spec.Tolerations = m.pod.Spec.NodeName, m.pod.Spec.Tolerations
	spec.HostUsers, spec.ImagePullSecrets = m.pod.Spec.HostUsers, m.pod.Spec.ImagePullSecrets
	if subject.UID != nil && *subject.UID != 0 {
		security.RunAsUser = new(int64(*subject.UID))
	}
	security.RunAsGroup = new(int64(subject.GID))
	for _, group := range subject.AllGroups() {
		security.SupplementalGroups = append(security.SupplementalGroups, int64(group))
	}
	m.copySELinux(helper)
	return helper
}
