package cluster

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func decode[T corev1.Pod | corev1.PersistentVolume](t *testing.T, manifest string) *T {
	t.Helper()
	var object T
	if err := yaml.UnmarshalStrict([]byte(manifest), &object); err != nil {
		t.Fatal(err)
	}
	return &object
}

func TestNewPod(t *testing.T) {
	got := NewPod(decode[corev1.Pod](t, `
metadata: {name: nb, namespace: team, labels: {rwx-fsgroup/helper: "true"}}
spec:
  securityContext: {fsGroup: 0, runAsUser: 1000, supplementalGroups: [7], fsGroupChangePolicy: Always}
  initContainers:
  - {name: init, securityContext: {runAsUser: 5}, volumeMounts: [{name: token, mountPath: /t}, {name: data, mountPath: /d, subPathExpr: $(USER)}]}
  containers:
  - {name: main, volumeMounts: [{name: data, mountPath: /d, subPath: ./}, {name: frozen, mountPath: /f}, {name: scratch, mountPath: /s}]}
  volumes:
  - {name: token, secret: {}}
  - {name: data, persistentVolumeClaim: {claimName: shared}}
  - {name: frozen, persistentVolumeClaim: {claimName: shared, readOnly: true}}
  - {name: unused, persistentVolumeClaim: {claimName: unused}}
  - {name: scratch, ephemeral: {}}
  - {name: own, nfs: {server: s, path: /}}`))

	got.Mounts[0].Variables = 0
	user := new(uint32(1000))
	want := &Pod{
		Namespace: "team", Name: "nb", Helper: true, FSGroup: new(uint32(0)), ChangeAlways: true, Groups: []uint32{0, 7}, Inline: []string{"own"},
		Mounts: []ClaimMount{
			{Claim: "shared", Container: "init", Index: 1, SubPath: "$(USER)", User: new(uint32(5)), Init: true},
			{Claim: "shared", Container: "main", User: user},
			{Claim: "shared", Container: "main", Index: 1, ReadOnly: true, User: user},
			{Claim: "nb-scratch", Container: "main", Index: 2, User: user},
		},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestAMountHasItsContainersIdentity(t *testing.T) {
	pod := NewPod(decode[corev1.Pod](t, `
spec:
  securityContext: {runAsNonRoot: true}
  volumes: [{name: v, ephemeral: {}}]
  initContainers: [{name: init, securityContext: {runAsNonRoot: false}, volumeMounts: [{name: v}]}]
  containers: [{name: main, volumeMounts: [{name: v}]}]
status:
  initContainerStatuses: [{name: init, user: {linux: {uid: 0, gid: 5}}}]
  containerStatuses: [{name: main}]`))
	want := []ClaimMount{
		{Claim: "-v", Container: "init", Reported: &ContainerUser{GID: 5}, Init: true},
		{Claim: "-v", Container: "main", NonRoot: true},
	}
	if !reflect.DeepEqual(pod.Mounts, want) {
		t.Errorf("got %+v, want %+v", pod.Mounts, want)
	}
}

func TestAVolumesClassIsTheOneThatKubernetesUses(t *testing.T) {
	for metadata, want := range map[string]string{"{}": "field", "{annotations: {volume.beta.kubernetes.io/storage-class: old}}": "old"} {
		volume := NewVolume(decode[corev1.PersistentVolume](t, "{spec: {storageClassName: field}, metadata: "+metadata+"}"))
		if volume.StorageClass != want {
			t.Errorf("%s: got %q, want %q", metadata, volume.StorageClass, want)
		}
	}
}

func TestVariablesTellSubPathExprsApart(t *testing.T) {
	const mounts = "volumeMounts: [{name: v, subPathExpr: $(DIR)}]"
	pod := NewPod(decode[corev1.Pod](t, `
spec:
  volumes: [{name: v, ephemeral: {}}]
  containers:
  - {env: [{name: USER, value: ann}, {name: DIR, value: $(USER)}], `+mounts+`}
  - {env: [{name: USER, value: ann}, {name: DIR, value: $(USER)}, {name: OTHER, value: x}], `+mounts+`}
  - {env: [{name: USER, value: bob}, {name: DIR, value: $(USER)}], `+mounts+`}`))
	if m := pod.Mounts; m[0].Variables != m[1].Variables || m[0].Variables == m[2].Variables {
		t.Errorf("%+v", m)
	}
}

func TestAPodEndsWithItsLastContainer(t *testing.T) {
	const failed, passed, running = "{state: {terminated: {exitCode: 1}}}", "{state: {terminated: {exitCode: 0}}}", "{state: {running: {}}}"
	for _, test := range []struct {
		spec, statuses string
		want           bool
	}{
		{"restartPolicy: Never", failed + "," + passed, true},
		{"restartPolicy: OnFailure", passed, true},
		{"restartPolicy: Never", "", false},
		{"restartPolicy: Never", passed + "," + running, false},
		{"restartPolicy: OnFailure", failed, false},
		{"restartPolicy: Always", passed, false},
		{"restartPolicy: Never, containers: [{restartPolicy: Always}]", failed, false},
		{"restartPolicy: Never, initContainers: [{name: init, restartPolicy: Never, restartPolicyRules: [{action: Restart}]}]", passed, true},
		{"restartPolicy: Always, containers: [{restartPolicy: Never}]", failed, true},
		{"restartPolicy: Never, containers: [{restartPolicy: Never, restartPolicyRules: [{action: Restart}]}]", failed, false},
	} {
		pod := decode[corev1.Pod](t, fmt.Sprintf("{spec: {%s}, status: {containerStatuses: [%s]}}", test.spec, test.statuses))
		if NewPod(pod).Ended != test.want {
			t.Errorf("%+v", test)
		}
	}
}

func TestAPodEndsWithAnInitContainerThatFailsForGood(t *testing.T) {
	for _, test := range []struct {
		spec     string
		exitCode int
		want     bool
	}{
		{"restartPolicy: Never", 1, true},
		{"restartPolicy: Never", 0, false},
		{"restartPolicy: OnFailure", 1, false},
		{"restartPolicy: Never, initContainers: [{restartPolicy: Always}]", 1, false},
	} {
		pod := decode[corev1.Pod](t, fmt.Sprintf(`
spec: {%s}
status: {initContainerStatuses: [{state: {terminated: {exitCode: %d}}}], containerStatuses: [{state: {waiting: {}}}]}`, test.spec, test.exitCode))
		if NewPod(pod).Ended != test.want {
			t.Errorf("%+v", test)
		}
	}
}

func TestAPodThatRestartsAllItsContainersRunsOn(t *testing.T) {
	for _, test := range []struct {
		phase, restarting string
		ended             bool
	}{{"Running", "True", false}, {"Pending", "True", false}, {"Running", "False", true}, {"Failed", "True", true}} {
		// The sidecar's exit has matched its rule, and kubelet has killed the other container.
		pod := decode[corev1.Pod](t, fmt.Sprintf(`
spec:
  restartPolicy: Never
  volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]
  initContainers: [{name: watcher, restartPolicy: Always, restartPolicyRules: [{action: RestartAllContainers}]}]
  containers: [{name: main, volumeMounts: [{name: v}]}]
status:
  phase: %s
  conditions: [{type: AllContainersRestarting, status: %q}]
  initContainerStatuses: [{name: watcher, state: {terminated: {exitCode: 88}}}]
  containerStatuses: [{name: main, state: {terminated: {exitCode: 137}}}]`, test.phase, test.restarting))
		got, mounts := NewPod(pod), len(consumersOf(pod, &Claim{Name: "data"}, &Volume{})) > 0
		if got.Ended != test.ended || got.Failed != test.ended || mounts == test.ended {
			t.Errorf("%+v: ended %t, failed %t, mounts the claim %t", test, got.Ended, got.Failed, mounts)
		}
	}
}

func TestAVolumeThatAPopulatorMadeIsDynamic(t *testing.T) {
	const provisioned = "pv.kubernetes.io/provisioned-by: x, "
	for annotations, static := range map[string]bool{
		provisioned + "backup.example/populated-from: team/nightly":   false,
		provisioned + "backup.example/populated-from: team-2/nightly": true, // An admin has bound it anew.
		provisioned + "backup.example/copied-from: team/nightly":      true,
		"backup.example/populated-from: team/nightly":                 true,
	} {
		manifest := "{metadata: {name: pvc-2b, annotations: {" + annotations + "}}, spec: {claimRef: {namespace: team, uid: 1a}}}"
		if NewVolume(decode[corev1.PersistentVolume](t, manifest)).Static != static {
			t.Errorf("%s: want static %v", annotations, static)
		}
	}
}

func TestOnlyAProvisionedVolumeNamedForItsClaimIsDynamic(t *testing.T) {
	const provisioned = "annotations: {pv.kubernetes.io/provisioned-by: x}"
	for manifest, static := range map[string]bool{
		"{metadata: {name: pvc-1a, " + provisioned + "}, spec: {claimRef: {uid: 1a}}}":  false,
		"{metadata: {name: company, " + provisioned + "}, spec: {claimRef: {uid: 1a}}}": true,
		"{metadata: {name: pvc-1a, " + provisioned + "}, spec: {claimRef: {}}}":         true,
		"{metadata: {name: pvc-1a}, spec: {claimRef: {uid: 1a}}}":                       true,
	} {
		if NewVolume(decode[corev1.PersistentVolume](t, manifest)).Static != static {
			t.Errorf("%s: want static %v", manifest, static)
		}
	}
}

func TestAVolumeMayBeNamedForTheFirstDigitsOfItsClaim(t *testing.T) {
	const rest = ", annotations: {pv.kubernetes.io/provisioned-by: x}}, spec: {claimRef: {uid: 3f2a9c1e-77b0-4d52-9a41-0c5d8e6f1b23}}}"
	for name, static := range map[string]bool{
		"k8s-3f2a9c1e77":                       false,
		"my-csivol-3f2a9c1e":                   false,
		"pvc-3f2a9c1e77b04d529a410c5d8e6f1b23": false,
		"k8s-3f2a9c1e78":                       true,
		"k8s-3f2a9c1e77-restored":              true,
		"share-3":                              true,
	} {
		if NewVolume(decode[corev1.PersistentVolume](t, "{metadata: {name: "+name+rest)).Static != static {
			t.Errorf("%s: want static %v", name, static)
		}
	}
}

func TestNewVolumeSeesWhatKubeletSees(t *testing.T) {
	for source, want := range map[string]string{
		"csi: {driver: d, volumeHandle: h, fsType: xfs}": "d|h|xfs|[ReadWriteMany]",
		"nfs: {server: s, path: /x/}":                    "kubernetes.io/nfs|s:/x||[ReadWriteMany]",
		"portworxVolume: {volumeID: v, fsType: ext4}":    "pxd.portworx.com||ext4|[ReadWriteMany]",
		"gcePersistentDisk: {pdName: p, fsType: ext4}":   "pd.csi.storage.gke.io||ext4|[ReadWriteOnce]",
		"hostPath: {path: /}":                            "|||[ReadWriteMany]",
	} {
		v := NewVolume(decode[corev1.PersistentVolume](t, "spec: {accessModes: [ReadWriteMany], "+source+"}"))
		if got := fmt.Sprintf("%s|%s|%s|%s", v.Driver, v.Handle, v.FSType, v.AccessModes); got != want {
			t.Errorf("%s: got %s, want %s", source, got, want)
		}
	}
}

func TestOnlyAFewNamesAreKeptOfOtherAnnotations(t *testing.T) {
	all := map[string]string{"driver.example/mark": "x", "pv.kubernetes.io/bind-completed": "yes", "rwx-fsgroup/enabled": "true"}
	if kept := fmt.Sprint(otherAnnotations(all)); kept != "[driver.example/mark]" {
		t.Errorf("got %s", kept)
	}
	for i := range 1000 {
		all[fmt.Sprint("z", i)] = ""
	}
	if kept := otherAnnotations(all); cap(kept) > 100 {
		t.Errorf("room for %d names is kept", cap(kept))
	}
}

func TestATenantsAnnotationsTakeLittleMemory(t *testing.T) {
	all := map[string]string{"other/key": "x", "rwx-fsgroup/enabled": " false "}
	for i := range 1000 {
		all[fmt.Sprint("rwx-fsgroup/z", i)] = strings.Repeat("1", 10_000)
	}
	kept := ownAnnotations(all)
	if size := len(fmt.Sprint(kept)); size > 40_000 || kept["rwx-fsgroup/enabled"] != "false" {
		t.Errorf("%d bytes are kept: %.200v", size, kept)
	}
}

func TestOnlyAPodThatEndsWithItsOwnErrorHasFailed(t *testing.T) {
	exited := func(code int) string { return fmt.Sprintf("[{state: {terminated: {exitCode: %d}}}]", code) }
	const never = "spec: {restartPolicy: Never}"
	for manifest, want := range map[string]bool{
		never + ", status: {phase: Failed, containerStatuses: " + exited(1) + "}":                                                             true,
		never + ", status: {phase: Running, containerStatuses: " + exited(1) + "}":                                                            true,
		never + ", status: {phase: Pending, initContainerStatuses: " + exited(1) + "}":                                                        true,
		never + ", status: {phase: Running, containerStatuses: " + exited(0) + "}":                                                            false,
		never + ", status: {phase: Succeeded, initContainerStatuses: " + exited(143) + "}":                                                    false, // A sidecar.
		never + ", status: {phase: Failed, reason: Evicted, containerStatuses: " + exited(137) + "}":                                          false,
		"spec: {restartPolicy: OnFailure}, status: {containerStatuses: " + exited(1) + "}":                                                    false,
		"metadata: {deletionTimestamp: '2000-01-01T00:00:00Z'}, " + never + ", status: {phase: Failed, containerStatuses: " + exited(1) + "}": false,
	} {
		if NewPod(decode[corev1.Pod](t, "{"+manifest+"}")).Failed != want {
			t.Errorf("want Failed to be %t: %s", want, manifest)
		}
	}
}
