//go:build linux && e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/audit"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestAuditAgreesWithTheAgentAndNeedsOnlyToList(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	a.getsNodeagent()
	once := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	volumes := a.Volumes(
		harness.VolumeSpec{Name: "plain"},
		harness.VolumeSpec{Name: "nfs", NFS: true, Tree: []string{"report 0640 0:0"}},
		harness.VolumeSpec{Name: "none", Driver: harness.NoneDriver},
		harness.VolumeSpec{Name: "single", Modes: once},
		harness.VolumeSpec{Name: "home", Modes: once, FSType: "ext4"},
		harness.VolumeSpec{Name: "file", Driver: harness.FileDriver})
	plain := volumes[0]
	first := a.starts(harness.PodSpec{Name: "first", FSGroup: 100}, volumes...)
	plain.AwaitStat("/", "2770 0:100")
	second := a.starts(harness.PodSpec{Name: "second", FSGroup: 200}, plain)

	a.getsKubeconfigWithoutRights()
	const describeKubeconfig = "stat -c '%n %i %s %z' ~/.kube ~/.kube/config"
	kubeconfig := a.types(describeKubeconfig)
	command := "env -u KUBECONFIG nodeagent audit -o json -n " + a.Namespace
	_, err := a.try(command)
	a.sees(fmt.Sprint(err), "exit status 1", "forbidden", "An audit needs the right to list")

	role := "audit-" + a.Namespace
	a.Kubectl("create", "clusterrole", role, "--verb=list", "--resource=pods,persistentvolumeclaims,persistentvolumes,csidrivers.storage.k8s.io")
	a.Kubectl("create", "clusterrolebinding", role, "--clusterrole", role, "--serviceaccount", a.Namespace+":default")
	t.Cleanup(func() { a.Kubectl("delete", "clusterrole,clusterrolebinding", role) })
	var whole string
	a.Eventually("the right to list", func() error {
		whole, err = a.try(command)
		return err
	})
	if paged := a.types(command + " --chunk-size 1"); paged != whole {
		t.Errorf("in pages:\n%s\nat once:\n%s", paged, whole)
	}
	if after := a.types(describeKubeconfig); after != kubeconfig {
		t.Errorf("the kubeconfig was\n%sand is\n%s", kubeconfig, after)
	}

	var report audit.Report
	a.Must(json.Unmarshal([]byte(whole), &report))
	var findings []string
	for _, f := range report.Findings {
		findings = append(findings, fmt.Sprint(f.Pod, " ", f.Claim, " ", f.State))
	}
	const want = "first plain WouldFix, first nfs NeedsConsent, first none LeftToDriver, first single NotShared, second plain WouldFix"
	if got := strings.Join(findings, ", "); got != want {
		t.Errorf("findings: %s\nwant: %s", got, want)
	}
	a.sees(fmt.Sprint(report.Shared), a.Namespace+"/plain", "/first]} {200", "GroupConflict")

	for i, state := range []policy.State{policy.UpToDate, policy.NeedsConsent, policy.LeftToDriver, policy.NotShared, policy.LeftToKubelet, policy.UpToDate} {
		first.AwaitState(volumes[i], state)
	}
	second.AwaitState(plain, policy.GroupConflict)
}

// getsKubeconfigWithoutRights writes ~/.kube/config for the namespace's account "default".
func (a admin) getsKubeconfigWithoutRights() {
	a.t.Helper()
	a.types(fmt.Sprintf(`mkdir ~/.kube; kubectl config view --raw --minify --flatten -o jsonpath='{.clusters[0].cluster}' >~/cluster
		printf '{"current-context": "c", "clusters": [{"name": "c", "cluster": %%s}], "users": [{"name": "u", "user": {"token": "%%s"}}],
			"contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}]}' "$(cat ~/cluster)" "$(kubectl -n %s create token default)" >~/.kube/config`, a.Namespace))
}
