package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func consumers(tb testing.TB, api *fakeapi.Server) (Consumers, error) {
	client, _ := connect(tb, api)
	return client.Consumers(tb.Context(), &Claim{Namespace: "team", Name: "data"}, &Volume{ExtraGroup: new(uint32(7))})
}

func mounting(name, subPath string) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		Volumes:    []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}},
		Containers: []corev1.Container{{Name: "main", VolumeMounts: []corev1.VolumeMount{{Name: "v", SubPath: subPath}}}},
	}}
	pod.Namespace, pod.Name = "team", name
	return pod
}

func TestWhoMountsAClaim(t *testing.T) {
	const (
		plain  = `"" rw ?:0 [7]`
		root   = `"volumeMounts": [{"name": "v", "subPath": "x"}], "securityContext": {"runAsUser": 0}`
		exited = `[{"name": "c", "state": {"terminated": {"exitCode": 0}}}]`
	)
	for patch, want := range map[string]string{
		`{}`: plain,
		`{"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}`:                                               plain,
		`{"metadata": {"namespace": "other"}}`:                                                                      ``,
		`{"metadata": {"labels": {"rwx-fsgroup/helper": "true"}}}`:                                                  ``,
		`{"metadata": {"labels": {"rwx-fsgroup/helper": "false"}}}`:                                                 plain,
		`{"status": {"phase": "Succeeded"}}`:                                                                        ``,
		`{"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "other"}}]}}`:                                ``,
		`{"spec": {"volumes": [{"persistentVolumeClaim": {"readOnly": true}}]}}`:                                    `"" ro ?:0 [7]`,
		`{"spec": {"containers": [{"volumeMounts": [{"subPath": "./a//b/"}]}]}}`:                                    `"a/b" rw ?:0 [7]`,
		`{"spec": {"securityContext": {"runAsUser": 1, "runAsGroup": 2, "fsGroup": 9, "supplementalGroups": [3]}}}`: `"" rw 1:2 [3 7 9]`,
		`{"spec": {"securityContext": {"fsGroup": 9}}, "status": {"containerStatuses": [
			{"name": "main", "user": {"linux": {"uid": 4, "gid": 5, "supplementalGroups": [5, 9]}}}]}}`: `"" rw 4:5 [5 9]`,
		`{"spec": {"initContainers": [{"name": "c", ` + root + `}]}}`:                                                                                 `"x" rw 0:0 [7]` + plain,
		`{"spec": {"initContainers": [{"name": "c", ` + root + `}]}, "status": {"initContainerStatuses": ` + exited + `}}`:                            plain,
		`{"spec": {"initContainers": [{"name": "c", "restartPolicy": "Always", ` + root + `}]}, "status": {"initContainerStatuses": ` + exited + `}}`: `"x" rw 0:0 [7]` + plain,
		`{"spec": {"ephemeralContainers": [{"name": "c", ` + root + `}]}}`:                                                                            plain,
		`{"spec": {"ephemeralContainers": [{"name": "c", ` + root + `}]}, "status": {"ephemeralContainerStatuses": ` + exited + `}}`:                  plain,
	} {
		api, pod := fakeapi.New(), mounting("p", "")
		if err := json.Unmarshal([]byte(patch), pod); err != nil {
			t.Fatal(err)
		}
		api.Put(pod)
		found, err := consumers(t, api)
		var got string
		for _, m := range found {
			user := "?"
			if m.UID != nil {
				user = fmt.Sprint(*m.UID)
			}
			got += fmt.Sprintf("%q %s %s:%d %v", m.SubPath, map[bool]string{true: "ro", false: "rw"}[m.ReadOnly], user, m.GID, m.Groups)
		}
		if got != want || err != nil {
			t.Errorf("%s\ngave %s (%v), want %s", patch, got, err, want)
		}
	}
}

func TestASubPathExprIsExpandedAsFarAsItIsKnown(t *testing.T) {
	field := func(path string) *corev1.EnvVarSource {
		return &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}
	}
	container := &corev1.Container{Env: []corev1.EnvVar{
		{Name: "POD", ValueFrom: field("metadata.name")}, {Name: "NODE", ValueFrom: field("spec.nodeName")},
		{Name: "USER", ValueFrom: field("metadata.labels['user']")}, {Name: "HOME", Value: "home/$(USER)"},
		{Name: "KEY", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{}}}, {Name: "DEEP", Value: "d/$(KEY)"},
		{Name: "HUGE", Value: "x"},
	}}
	for range 60 {
		container.Env = append(container.Env, corev1.EnvVar{Name: "HUGE", Value: "$(HUGE)$(HUGE)"})
	}
	pod := mounting("p", "")
	pod.Labels = map[string]string{"user": "carol"}
	for expr, want := range map[string]string{
		"logs/$(POD)": "logs/p", "$(HOME)/x": "home/carol/x", "a/b$(KEY)/c": "a/", "$(DEEP)/c": "d/", "$(FROM_ELSEWHERE)/a": "",
		"a/$(NODE)": "a/", "$$(POD)/$x/$(": "$(POD)/$x/$(", "a/$(HUGE)": "a/",
	} {
		if got, _ := ExpandSubPath(expr, pod, container); got != want {
			t.Errorf("%s gave %q, want %q", expr, got, want)
		}
	}
}

func TestConsumersAreBounded(t *testing.T) {
	api := fakeapi.New()
	for i := range 600 {
		api.Put(mounting(fmt.Sprint(i), fmt.Sprint(i%3)))
	}
	api.Put(mounting("last", "last"))
	found, err := consumers(t, api)
	named := 0
	for _, m := range found {
		named += len(m.Pods)
	}
	if err != nil || len(found) != 4 || named != maxPodRefs || found[3].Pods[0].Name != "last" {
		t.Errorf("%d consumers name %d pods: %v", len(found), named, err)
	}

	for limit, prefix := range map[string]string{"limit of 5000": "", "limit of 4 MiB": strings.Repeat("x", 2000)} {
		pod := mounting("many", "")
		for i := range maxConsumers {
			pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "v", SubPath: fmt.Sprint(prefix, "/", i)})
		}
		api.Put(pod)
		if _, err := consumers(t, api); !strings.Contains(fmt.Sprint(err), limit) {
			t.Errorf("want the %s: %v", limit, err)
		}
	}
}

func TestVolumesWithTheSameHandle(t *testing.T) {
	api := fakeapi.New()
	for i := range pageSize + 10 {
		name := fmt.Sprintf("v%03d", i)
		pv, claim := &corev1.PersistentVolume{}, &corev1.PersistentVolumeClaim{}
		pv.Name, claim.Namespace, claim.Name, claim.UID, claim.Spec.VolumeName = name, "team", name, types.UID(name), name
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "team", Name: name, UID: claim.UID}
		pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "d", VolumeHandle: "share"}
		switch i {
		case 0, pageSize + 5:
		case 1:
			pv.Spec.CSI.Driver = "other"
		case 2:
			pv.Spec.ClaimRef = nil
		case 3:
			claim.UID = "newer"
		default:
			pv.Spec.CSI.VolumeHandle = name
		}
		api.Put(pv, claim)
	}
	client, _ := connect(t, api)
	got, err := client.VolumesWithHandle(t.Context(), &Volume{Name: "v000", Driver: "d", Handle: "share"})
	if err != nil || len(got) != 1 || got[0].Volume.Name != "v255" || got[0].Claim.Name != "v255" {
		t.Errorf("%v: %v", got, err)
	}
}

// BenchmarkConsumers reports the largest live heap as a page arrives, beyond the server's own, for pods of 4 KB.
func BenchmarkConsumers(b *testing.B) {
	live := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	for _, c := range []struct{ pods, subPaths int }{{500, 1}, {5000, 1}, {5000, 5000}} {
		b.Run(fmt.Sprintf("pods=%d/subPaths=%d", c.pods, c.subPaths), func(b *testing.B) {
			api := fakeapi.New()
			for i := range c.pods {
				pod := mounting(fmt.Sprint(i), fmt.Sprint(i%c.subPaths))
				pod.Spec.Containers[0].Args = []string{strings.Repeat("x", 4000)}
				api.Put(pod)
			}
			client, _ := connect(b, api)
			before, peak := live(), 0.0
			client.Core.Client.Transport = afterEachReply{client.Core.Client.Transport, func() { peak = max(peak, live()) }}
			for b.Loop() {
				if _, err := client.Consumers(b.Context(), &Claim{Namespace: "team", Name: "data"}, &Volume{}); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(peak-before, "MiB-live")
		})
	}
}

type afterEachReply struct {
	http.RoundTripper
	then func()
}

func (a afterEachReply) RoundTrip(request *http.Request) (*http.Response, error) {
	defer a.then()
	return a.RoundTripper.RoundTrip(request)
}

func TestAPodInAUserNamespaceMountsInAWayOfItsOwn(t *testing.T) {
	api, mapped := fakeapi.New(), mounting("mapped", "")
	mapped.Spec.HostUsers = new(false)
	api.Put(mapped)
	api.Put(mounting("plain", ""))
	got, err := consumers(t, api)
	if err != nil || len(got) != 2 {
		t.Fatalf("got %+v, %v", got, err)
	}
	for _, m := range got {
		if m.UserNamespace != (m.Pods[0].Name == "mapped") {
			t.Errorf("got %+v", m)
		}
	}
}
