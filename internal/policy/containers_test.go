package policy

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

func TestAPodThatRunsAsRootCausesNoPassOverData(t *testing.T) {
	root := runAs(0)
	readingSidecar := func(s *scene) { sidecar(1000)(s); s.Pod.Mounts[1].ReadOnly = true }
	outcomes{
		"RunsAsRoot": {
			"by its spec":               {root, data},
			"as the runtime reports":    {noUser, reported(0, 0), data},
			"beside a reader":           {root, readingSidecar, data},
			"on another group's volume": {root, top(0o2770, 0, 200), data},
			"maintain for all volumes":  {root, data, settings(t, "maintain: true")},
			"owner: runAsUser":          {root, data, ownedByPod},
			"an opt-in":                 {root, data, onClaim("enabled", "true")},
			"a pin that does not count": {root, data, static, onClaim("group", "100")},
		},
		"Fixing: group 100": {
			"an empty scope":               {root},
			"an unknown user":              {noUser, data},
			"the runtime reports another":  {root, reported(1000, 0), data},
			"beside a writer that is not":  {root, sidecar(1000), data},
			"a pin":                        {root, data, onClaim("group", "100")},
			"an override's pin":            {root, data, settings(t, "overrides: [{group: 100}]")},
			"a hand-over":                  {root, data, onClaim("group", "fsGroup")},
			"a rescan":                     {root, data, onClaim("rescan", "1"), func(s *scene) { s.RescanRequested = true }},
			"acl":                          {root, data, onClaim("acl", "true")},
			"maintain for this one volume": {root, data, maintained},
			"a pass has begun":             {root, top(0o770, 0, 100), data, func(s *scene) { s.PassBegun = true }},
		},
		"Fixing: all to user 26 and group 100": {"a user ID as the owner": {root, data, onVolume("owner", "26")}},
		"UpToDate: group 100":                  {"finished": {root, top(0o2770, 0, 100), data}},
	}.check(t)
}

func TestAnEphemeralContainerDecidesNothing(t *testing.T) {
	for _, state := range []string{"running: {}", "terminated: {exitCode: 0}"} {
		var pod corev1.Pod
		err := yaml.UnmarshalStrict([]byte(`
spec:
  securityContext: {runAsUser: 0, fsGroup: 100}
  volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]
  containers: [{name: main, volumeMounts: [{name: v, subPath: ann}]}]
  ephemeralContainers: [{name: debugger, volumeMounts: [{name: v}], securityContext: {runAsUser: 7}}]
status: {ephemeralContainerStatuses: [{name: debugger, state: {`+state+`}}]}`), &pod)
		if err != nil {
			t.Fatal(err)
		}
		s := newScene(data, func(s *scene) { s.Pod = cluster.NewPod(&pod) })
		if scopes := SubPathScopes(s.Pod, "data"); len(scopes) != 1 || scopes[0].SubPath != "ann" {
			t.Errorf("%s: the scopes are %+v", state, scopes)
		}
		if got := s.decide().State; got != RunsAsRoot {
			t.Errorf("%s: the debugger's user counts, and the state is %s", state, got)
		}
	}
}
