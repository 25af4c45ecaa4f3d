//go:build linux

package executor

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// team makes a namespace with a claim on the share that all teams have, and returns the request of a pod there.
func team(api *fakeapi.Server, name string) policy.Request {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": name}}}
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "data", UID: types.UID(name)},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name},
	}
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany},
		ClaimRef:               &corev1.ObjectReference{Namespace: name, Name: claim.Name, UID: claim.UID},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "d", VolumeHandle: "share"}},
	}}
	api.Put(namespace, claim, volume)
	return policy.Request{
		Pod:   &cluster.Pod{Namespace: name, Mounts: []cluster.ClaimMount{{Claim: claim.Name}}},
		Claim: cluster.NewClaim(claim), Volume: cluster.NewVolume(volume), Namespace: cluster.NewNamespace(namespace),
	}
}

func TestAnOverrideTakesNoShareFromOneThatSelectsAnotherNamespace(t *testing.T) {
	settings, err := config.Read("config.yaml", strings.NewReader(`
staticVolumes: Fix
overrides:
  - {match: {namespaces: [red]}, group: 100}
  - {match: {namespaceSelector: {matchLabels: {team: blue}}}, group: 200}`))
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		other  string
		answer int // To a request for a namespace, if it fails.
		want   policy.State
	}{
		"a rival":                          {"blue", 0, policy.GroupConflict},
		"a namespace that is not selected": {"green", 0, policy.Fixing},
		"a refusal is no answer":           {"blue", http.StatusForbidden, ""},
		"the API fails":                    {"blue", http.StatusBadGateway, ""},
	} {
		api := fakeapi.New()
		request, conn := team(api, "red"), api.Connect()
		request.Settings = &settings
		team(api, c.other)
		if c.answer != 0 {
			conn.Inject(fakeapi.Fault{Resource: "namespaces", Code: c.answer})
		}
		client, err := cluster.NewClient(conn.Config(), "test")
		if err != nil {
			t.Fatal(err)
		}

		top := policy.Observation{Top: perms.Top{IsDir: true, HoldsData: true, Attrs: perms.Attrs{Mode: 0o2770, GID: 200}}}
		op := &Operation{Via: inventory.PodMount{Request: request}, Top: top, Target: policy.Decide(request, &top).Target}
		run := &Run{watchdog: new(watchdog), executor: New(Config{Client: client}), op: op}
		var got policy.State
		if err = run.listOtherUsers(t.Context()); err == nil {
			got = run.decide(&top).State
		}
		if got != c.want {
			t.Errorf("%s: got %q (%v), want %q", name, got, err, c.want)
		}
	}
}
