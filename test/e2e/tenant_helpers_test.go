//go:build linux && e2e

package e2e

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// tenant has a namespace with one claim, and the role "edit" there.
type tenant struct {
	*harness.Cluster
	t     *testing.T
	shell harness.Shell
	data  *harness.Volume
}

// newTenant takes the plugin from another shell. The claim is named "data".
func newTenant(t *testing.T, plugin harness.Shell, volume harness.VolumeSpec) tenant {
	t.Helper()
	c := harness.New(t)
	volume.Name = "data"
	return tenant{c, t, c.TenantShellBeside(plugin), c.Volume(volume)}
}

func (u tenant) writable() []harness.Mount { return []harness.Mount{u.data.At("/data")} }

func (u tenant) readOnly() []harness.Mount {
	return []harness.Mount{{Volume: u.data, Path: "/data", ReadOnly: true}}
}

// workload is a pod that keeps running, and the script that it must be able to run.
type workload struct {
	*harness.Pod
	spec harness.PodSpec
	task string
}

func (u tenant) runs(spec harness.PodSpec, task string) *workload {
	u.t.Helper()
	return &workload{u.Run(spec), spec, task}
}

// changePod makes the change that a remedy asks of the pod's spec, and reports whether it asks for a new pod.
func (u tenant) changePod(spec *harness.PodSpec, remedy string) bool {
	find := func(pattern string) string {
		if match := regexp.MustCompile("(?i)" + pattern).FindStringSubmatch(remedy); match != nil {
			return match[1]
		}
		return ""
	}
	id := func(digits string) int64 {
		number, err := strconv.ParseInt(digits, 10, 64)
		u.Must(err)
		return number
	}
	fsGroup, group := find(`set the pod's securityContext.fsGroup to (\d+)`), find(`add (\d+) to the pod's securityContext.supplementalGroups`)
	user, subPath := find(`run the pod as its owner, user (\d+)`), find(`only in "(.*)", mount that as a subPath, and the rest readOnly`)
	switch {
	case fsGroup != "":
		spec.FSGroup = id(fsGroup)
	case group != "":
		spec.Edit = harness.InGroups(id(group))
	case user != "":
		spec.User = id(user)
	case subPath != "":
		spec.Mounts = append(u.readOnly(), u.data.SubPathAt(subPath, "/data/"+subPath))
	default:
		return find(`(and recreate|create it again)`) != ""
	}
	return true
}

// addressee tells from a remedy's words whose rights it takes.
func addressee(remedy string) policy.Addressee {
	switch {
	case strings.HasPrefix(remedy, "As an admin, "):
		return policy.Admin
	case strings.HasPrefix(remedy, "As user "):
		return policy.FileOwner
	default:
		return policy.Tenant
	}
}

// pastes runs a remedy's command, if it has one, with no more rights than its addressee has.
func (u tenant) pastes(remedy string) {
	u.t.Helper()
	if !strings.Contains(remedy, "`") {
		return
	}
	switch command := commandIn(u.t, remedy); addressee(remedy) {
	case policy.Tenant:
		u.shell.Run(command)
	case policy.Admin:
		_, err := u.Paste(command)
		u.Must(err)
	case policy.FileOwner:
		owner, err := strconv.ParseInt(strings.TrimSuffix(strings.Fields(remedy)[2], ","), 10, 64)
		u.Must(err)
		// Only a member of a group can give it a file.
		u.Run(harness.PodSpec{User: owner, Edit: harness.InGroups(100), Mounts: u.writable(), Script: "cd /data; " + command, Exit: true})
		askForProbe(u.data)
	}
}

// follows does all that a remedy says, in its order, and waits until the workload can do its task.
func (u tenant) follows(remedy string, w *workload) {
	u.t.Helper()
	u.t.Log("Following: " + remedy)
	action, _, _ := strings.Cut(remedy, "`")
	podComesFirst := strings.Contains(action, ", then ")
	if !podComesFirst {
		u.pastes(remedy)
	}
	if u.changePod(&w.spec, remedy) {
		w.Delete()
		if strings.Contains(remedy, "only once no pod on the node mounts it") {
			u.Eventually("the volume to be unstaged", func() error {
				return harness.Unless(!strings.Contains(w.Node.MountTable(), u.data.Handle), "it is still mounted")
			})
		}
		w.Pod = u.Run(w.spec)
	}
	if podComesFirst {
		u.pastes(remedy)
	}
	eventuallyCan(u.Cluster, w.Pod, w.task)
}

// explains runs `explain` with no path.
func (u tenant) explains(target string) (explanation explain.Explanation) {
	u.t.Helper()
	u.Must(json.Unmarshal([]byte(u.shell.Run("kubectl rwx-fsgroup explain "+target+" -o json 2>/dev/null")), &explanation))
	return explanation
}

// awaitsNoWarningOnRecord also takes a scope without a record, which has needed no pass.
func (u tenant) awaitsNoWarningOnRecord(subPath string) {
	u.t.Helper()
	u.Eventually("the record to be Ready", func() error {
		status, err := u.data.SubPathRecord(subPath)
		return harness.Unless(apierrors.IsNotFound(err) || harness.IsReady(status), "it is %+v (%v)", status, err)
	})
}

// awaitsWarningOnPodAndClaim wants both short enough to be read.
func (u tenant) awaitsWarningOnPodAndClaim(pod *harness.Pod, reason string) (onPod string) {
	u.t.Helper()
	onPod = u.AwaitEvent(reason+" on the pod", func() harness.Events { return pod.Events().Warnings().Reason(reason) }).Message
	onClaim := u.AwaitEvent(reason+" on the claim", func() harness.Events {
		return u.data.Events().Warnings().Reason(reason).Containing("for pod " + pod.Name)
	}).Message
	for _, message := range []string{onPod, onClaim} {
		if utf8.RuneCountInString(message) > policy.MaxEventMessage {
			u.t.Errorf("an Event is too long: %s", message)
		}
	}
	return onPod
}
