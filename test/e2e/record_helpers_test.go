//go:build linux && (e2e || soak)

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// awaitUnfinished waits until the whole volume's record has a pass that was begun for that cause, and wants it not to be Ready then.
func awaitUnfinished(t testing.TB, v *harness.Volume, cause record.Cause) {
	t.Helper()
	status := v.AwaitRecord("to have an unfinished pass for the cause "+string(cause), func(s record.Status) bool {
		return s.InProgress != nil && s.InProgress.Cause == cause
	})
	if harness.IsReady(status) {
		t.Errorf("the record of %s is Ready while a pass is unfinished: %+v", v.Claim, status.InProgress)
	}
}

// wantReadyAndWhole waits until the record is Ready, and wants that to be true.
func wantReadyAndWhole(t testing.TB, v *harness.Volume) {
	t.Helper()
	v.AwaitReady()
	if top, wrong := v.Stat("/"), entriesLeftWrong(v); top != finishedTop || len(wrong) > 0 {
		t.Fatalf("the record of %s is Ready, but its top is %s and %d entries are wrong: %q", v.Claim, top, len(wrong), wrong[:min(len(wrong), 3)])
	}
}

// wantWritable has a pod that mounts the volumes as MountAll does open each file for writing, and ask for each directory.
func wantWritable(t testing.TB, pod *harness.Pod, volumes ...*harness.Volume) {
	t.Helper()
	pod.AwaitSuccess()
	for _, v := range volumes {
		script := fmt.Sprintf(`find /%s >/dev/shm/entries
			while read -r entry; do
				if [ -d "$entry" ]; then [ -w "$entry" ] || { ls -ldn "$entry" >&2; exit 1; }; else : >>"$entry"; fi
			done </dev/shm/entries`, v.Claim)
		if _, err := pod.Exec(script); err != nil {
			t.Errorf("%s cannot write to all of %s: %v", pod.Name, v.Claim, err)
		}
	}
}

// logged returns the lines with this message that the agents have logged of a volume.
func logged(c *harness.Cluster, v *harness.Volume, message string) (lines []string) {
	line := regexp.MustCompile(`(?m)^.*msg="` + message + `".* namespace=` + c.Namespace + ` .* claim=` + v.Claim + ` .*$`)
	for _, node := range c.Nodes() {
		lines = append(lines, line.FindAllString(node.Agent().Logs(), -1)...)
	}
	return lines
}

const reopenedMessage = "A top directory was reopened"

// wantText fails the test unless the text has each phrase.
func wantText(t testing.TB, what, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%s lacks %q: %s", what, phrase, text)
		}
	}
}

// putRecord writes the whole volume's record in place of an agent.
func putRecord(c *harness.Cluster, v *harness.Volume, status string) {
	c.Apply(fmt.Sprintf(`
apiVersion: rwx-fsgroup.github.io/v1alpha1
kind: VolumeOwnership
metadata:
  name: %[1]s
  ownerReferences: [{apiVersion: v1, kind: PersistentVolumeClaim, name: %[1]s, uid: %[2]s}]
status: %[3]s
`, v.Claim, c.Kubectl("get", "pvc", v.Claim, "-o", "jsonpath={.metadata.uid}"), status))
}
