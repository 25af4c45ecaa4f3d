package chart

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestTheManifestIsTheRenderedChart(t *testing.T) {
	testenv.NeedProgram(t, "helm")
	if mustRun(t, "bash", deployDir+"/render.sh") != readFile(t, deployDir+"/daemonset.yaml") {
		t.Error("deploy/daemonset.yaml differs from the chart: run `make manifest`")
	}
}

func TestHelmLint(t *testing.T) {
	mustRun(t, "helm", "lint", "--strict", chartDir, "--set", everything+","+onOpenShift)
}

func TestTheSchemaNamesABadValue(t *testing.T) {
	for setting, named := range map[string]string{
		"config.mode=Adit":                         "mode",
		"config.mdoe=Audit":                        "mdoe",
		"config.mode=null":                         "mode",
		"config.workers=-1":                        "workers",
		"config.gateMaxHold=300":                   "gateMaxHold",
		"config.journalMaxSize=lots":               "journalMaxSize",
		"config.journalMaxSize=256":                "journalMaxSize",
		"config.exclude={data/cache}":              "exclude",
		"config.exclude={a[}":                      "exclude",
		"config.ignoreNamespaces={kube-*}":         "ignoreNamespaces",
		"config.claimAnnotations={gruop}":          "claimAnnotations",
		"config.claimMetrics=yes":                  "claimMetrics",
		"config.maintain=yes":                      "maintain",
		"config.rescanInterval=7d":                 "rescanInterval",
		"config.overrides[0].owner=0":              "owner",
		"config.overrides[0].ownr=5":               "ownr",
		"config.overrides[0].match.namespaces={a}": "overrides",
		"config.overrides[0].match.storageClass=a,config.overrides[0].mode=Fix":            "storageClass",
		"config.overrides[0].match.namespaceSelector.pilot=a,config.overrides[0].mode=Fix": "pilot",
		"kubeletDir=var/lib/kubelet":       "kubeletDir",
		"kubeletDir=/var/lib/kubelet/pods": "kubeletDir",
		"kubeletdir=/var/lib/kubelet":      "kubeletdir",
		"stateDir=/":                       "stateDir",
		"gate.enabled=yes":                 "enabled",
		"image.repository=example/a:v1":    "repository",
		"maxUnavailable=0":                 "maxUnavailable",
	} {
		out, err := run(t, "helm", "template", chartDir, "--set", setting)
		if err == nil || !strings.Contains(out, "schema") || !strings.Contains(out, named) {
			t.Errorf("--set %s gave %v:\n%.300s", setting, err, out)
		}
	}
}

func renderedSettings(t *testing.T, args ...string) (config.Settings, string) {
	t.Helper()
	file := typed[corev1.ConfigMap](t, render(t, args...), "ConfigMap/rwx-fsgroup").Data["config.yaml"]
	settings, err := config.Read("config.yaml", strings.NewReader(file))
	must(t, err)
	return settings, file
}

func TestTheChartStatesEveryDefaultOfTheAgent(t *testing.T) {
	settings, file := renderedSettings(t)
	if !settings.Equal(config.Default()) {
		t.Errorf("the chart gives\n%vand the agent\n%v", settings, config.Default())
	}
	for line := range strings.Lines(settings.String()) {
		key, _, _ := strings.Cut(line, " ")
		olderAgentsKnowIt := !slices.Contains([]string{"actAsOwner:", "claimAnnotations:", "claimMetrics:"}, key) // They run during a rollout, and refuse a key that they do not know.
		if stated := strings.Contains(file, "\n"+key); stated != olderAgentsKnowIt {
			t.Errorf("the chart states %s %t", key, stated)
		}
	}
}

func TestEveryConfigValueReachesTheAgent(t *testing.T) {
	const file = `{"mode": "Audit", "rule": "Kubelet", "staticVolumes": "Fix", "ignoreNamespaces": ["a", "123"],
		"ignoreDrivers": ["b.example"], "takeOverDrivers": ["c.example"], "exclude": ["*.tmp", "R&D: <old> #1"],
		"workers": 3, "maxEntriesPerSecond": 1000000, "gateMaxHold": "1m30s", "journalMaxSize": "1Gi",
		"claimMetrics": true, "actAsOwner": true, "maintain": true, "rescanInterval": 0, "overrides": [
			{"match": {"storageClasses": ["homes"], "namespaces": ["123"], "drivers": ["a.example"]}, "owner": 1000680000, "group": "fsGroup"},
			{"match": {"namespaceSelector": {"matchLabels": {"pilot": "true"}, "matchExpressions": [{"key": "a/b", "operator": "Exists"}]}},
				"owner": "runAsUser", "group": 0, "acl": false, "actAsOwner": false, "maintain": false, "rule": "Safe", "staticVolumes": "OptIn"},
			{"mode": "Audit"}]}`
	want, err := config.Read("want", strings.NewReader(file))
	must(t, err)
	if got, _ := renderedSettings(t, "--set-json", "config="+file); !got.Equal(want) {
		t.Errorf("got\n%vwant\n%v", got, want)
	}
}

func TestTheChartTakesAnyListOfClaimAnnotations(t *testing.T) {
	for _, want := range [][]string{{}, append(config.Default().ClaimAnnotations, "rule")} {
		list, err := json.Marshal(want)
		must(t, err)
		if got, _ := renderedSettings(t, "--set-json", "config.claimAnnotations="+string(list)); !slices.Equal(got.ClaimAnnotations, want) {
			t.Errorf("got %q, want %q", got.ClaimAnnotations, want)
		}
	}
}

// Under helm upgrade --reuse-values, the keys that an older chart lacked are missing.
func TestValuesOfAnOlderReleaseGiveTheDefaults(t *testing.T) {
	if got, _ := renderedSettings(t, "--set", "config.maintain=null,config.rescanInterval=null,config.overrides=null"); !got.Equal(config.Default()) {
		t.Errorf("got\n%v", got)
	}
}

func TestTheChartRefusesAnOverrideThatHidesOthers(t *testing.T) {
	out, err := run(t, "helm", "template", chartDir, "--set", "config.overrides[0].mode=Fix,config.overrides[1].mode=Audit")
	if err == nil || !strings.Contains(out, "overrides[0] has no match") {
		t.Errorf("got %v:\n%.300s", err, out)
	}
}

func podOf(t *testing.T, args ...string) corev1.PodSpec {
	t.Helper()
	return typed[appsv1.DaemonSet](t, render(t, args...), "DaemonSet/rwx-fsgroup").Spec.Template.Spec
}

// hostMounts lists host path:container path.
func hostMounts(pod corev1.PodSpec) (mounts []string) {
	for _, volume := range pod.Volumes {
		for _, mount := range pod.Containers[0].VolumeMounts {
			if volume.HostPath != nil && volume.Name == mount.Name {
				mounts = append(mounts, volume.HostPath.Path+":"+mount.MountPath)
			}
		}
	}
	return mounts
}

func TestTheAgentHasNoMorePrivilegeThanItNeeds(t *testing.T) {
	pod := podOf(t)
	security := pod.Containers[0].SecurityContext
	if pod.HostPID || pod.HostNetwork || pod.HostIPC || security.Privileged != nil || *security.AllowPrivilegeEscalation ||
		!*security.ReadOnlyRootFilesystem || security.SeccompProfile.Type != corev1.SeccompProfileTypeRuntimeDefault ||
		!slices.Equal(security.Capabilities.Drop, []corev1.Capability{"ALL"}) ||
		!slices.Equal(security.Capabilities.Add, []corev1.Capability{"CHOWN", "FOWNER", "FSETID", "DAC_READ_SEARCH", "SETUID", "SETGID"}) {
		t.Errorf("too much privilege: %v", &pod)
	}
	mounts := []string{"/var/lib/kubelet/pods:/var/lib/kubelet/pods", "/var/lib/rwx-fsgroup:/var/lib/rwx-fsgroup", "/var/run/nri:/var/run/nri"}
	if got := hostMounts(pod); !slices.Equal(got, mounts) {
		t.Errorf("host mounts: %q", got)
	}
	for _, rule := range typed[rbacv1.ClusterRole](t, render(t), "ClusterRole/rwx-fsgroup").Rules {
		want := []string{"list", "watch"}
		if slices.Equal(rule.Resources, []string{"events"}) {
			want = []string{"create"}
		}
		if slices.Equal(rule.Resources, []string{"nodes"}) {
			want = []string{"get"}
		}
		if slices.Equal(rule.Resources, []string{"volumeownerships"}) {
			want = []string{"get", "list", "watch", "create", "update", "delete"}
		}
		if !slices.Equal(rule.Verbs, want) {
			t.Errorf("across the cluster, it may %v %v", rule.Verbs, rule.Resources)
		}
	}
}

func TestHostPathsMoveAndContainerPathsStay(t *testing.T) {
	pod := podOf(t, "--set", "kubeletDir=/var/lib/k0s/kubelet/,stateDir=/data/state,gate.enabled=true,gate.socket=/run/k0s/nri/plugins.sock")
	want := []string{"/var/lib/k0s/kubelet/pods:/var/lib/kubelet/pods", "/data/state:/var/lib/rwx-fsgroup", "/run/k0s/nri:/var/run/nri"}
	if got := hostMounts(pod); !slices.Equal(got, want) {
		t.Errorf("host mounts: %q, want %q", got, want)
	}
	if args := pod.Containers[0].Args; !slices.Contains(args, "--nri-socket=/var/run/nri/plugins.sock") {
		t.Errorf("arguments: %q", args)
	}
}

func TestImage(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	for setting, want := range map[string]string{
		"image.repository=registry.example:5000/a,image.tag=v1": "registry.example:5000/a:v1",
		"image.tag=v1,image.digest=" + digest:                   "localhost/rwx-fsgroup@" + digest,
	} {
		if got := podOf(t, "--set", setting).Containers[0].Image; got != want {
			t.Errorf("--set %s gave %s, want %s", setting, got, want)
		}
	}
}

func TestTheChartOwnsANamespaceOnlyWhereHelmCan(t *testing.T) {
	clusterScoped := regexp.MustCompile(`^(Cluster|CustomResourceDefinition|Namespace|ValidatingAdmissionPolicy)`)
	for args, owned := range map[string]bool{"-n kube-system": true, "-n storage": false, "--set namespace.create=false": false} {
		all := render(t, append(strings.Fields(args), "--set", everything+",namespace.name=storage")...)
		if got := all["Namespace/storage"] != nil; got != owned {
			t.Errorf("with %s, namespace rendered: %t", args, got)
		}
		for key, object := range all {
			if !clusterScoped.MatchString(key) && object.GetNamespace() != "storage" {
				t.Errorf("with %s, %s is in %q", args, key, object.GetNamespace())
			}
		}
	}
}

func TestTheChartCanSwitchJournalsOff(t *testing.T) {
	for _, flag := range []string{"--set", "--set-string", "--set-json"} {
		if got, _ := renderedSettings(t, flag, "config.journalMaxSize=0"); got.JournalMaxSize != 0 {
			t.Errorf("%s gives %d", flag, got.JournalMaxSize)
		}
	}
}
