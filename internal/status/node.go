//go:build linux

package status

import (
	"fmt"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// A Node's Events lie in the namespace default, which any tenant may be allowed to read.
// So their messages are made here, from the PersistentVolume's name, IDs and counts
// alone. A verdict's cause or a pass's error may name a claim, a pod or a file.

const seeThePod = "The pod's Event has the details."

// maxVolumeName leaves room for the counts of a pass within policy.MaxEventMessage.
const maxVolumeName = 150

func nodePassMessage(end scope.PassEnd) string {
	outcome, counts := "completed", end.Report.Pass
	if end.Report.Err != nil {
		outcome = "was interrupted"
	}
	return fmt.Sprintf("PersistentVolume %s: a pass for %s %s. Files and directories: %d changed, %d already right, %d skipped, %d failed. %s",
		text.Shorten(end.Pass.Via.Volume, maxVolumeName), policy.Describe(end.Pass.Target), outcome, counts.Changed, counts.AlreadyRight, counts.Left, counts.Failed, seeThePod)
}

func nodeStateMessage(m scope.MountStatus) string {
	pod := "a pod"
	if m.Group != nil {
		pod = fmt.Sprint("a pod that needs group ", *m.Group)
	}
	return fmt.Sprintf("PersistentVolume %s: %s, for %s on this node. %s", m.Volume, m.Notice.State, pod, seeThePod)
}
