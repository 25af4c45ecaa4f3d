package policy

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

func TestKubeletGoesFirstAndKeepsTheGroup(t *testing.T) {
	walked, taken, pin := top(0o2770, 0, 100), top(0o2770, 0, 200), onClaim("group", "5")
	outcomes{
		"LeftToKubelet": {
			"until it has walked":      {driverPolicy(storagev1.FileFSGroupPolicy), walked, rescan, ownedByPod},
			"its walk has failed":      {underFile, top(0o755, 0, 0), data},
			"the top was closed since": {underFile, top(0o750, 0, 100), maintained, pin},
			"not shared":               {underFile, walked, rescan, modes(corev1.ReadWriteOnce)},
		},
		"UpToDate: group 100": {"walked": {underFile, walked}, "a pin cannot act": {underFile, walked, pin}},
		"UpToDate: group 200": {"another pod's kubelet came later": {underFile, taken}, "a hand-over": {underFile, taken, onClaim("group", "fsGroup")}},
		"Fixing: group 100":   {"a rescan": {underFile, walked, rescan}},
		"Fixing: group 200":   {"a rescan follows the top": {underFile, taken, rescan, maintained}, "as the plugin's does": {underFile, helper, noFSGroup, taken, rescan, pin}},
		"NoGroup":             {"no pin takes it back for a pod without an fsGroup": {underFile, noFSGroup, taken, pin}},

		"Fixing: user 1000 and group 100": {"an owner": {underFile, walked, ownedByPod}},
	}.check(t)

	if d := newScene(underFile, walked, pin).decide(); d.Pin() != nil || d.Target.Pinned || d.Annotated.Group != "5" {
		t.Errorf("the pin must keep its value, and ask nothing: %+v", d)
	}
	if !newScene(underFile, noFSGroup).GroupIsKubelets() || newScene().GroupIsKubelets() {
		t.Error("the group is kubelet's under File, for every pod, and not by default")
	}
}

func TestThePodOfExplainBringsNoPass(t *testing.T) {
	looks := func(s *scene) { s.Pod.OnlyLooks = true }
	outcomes{"ReadOnly": {"a rescan is due": {helper, looks, top(0o2770, 0, 100), rescan, onClaim("group", "100")}}}.check(t)
}

func TestAnAnnotationThatCannotActGetsAWarning(t *testing.T) {
	pin := onClaim("group", "5")
	for want, cases := range map[string][][]edit{
		"group has no effect, because kubelet gives":      {{underFile, pin}, {underFile, noFSGroup, pin}},
		"owner has no effect, because kubelet applies":    {{modes(corev1.ReadWriteOnce), ext4, ownedByPod}},
		"maintain has no effect, because the driver":      {{policyNone, maintained}},
		"group has no effect on the claim, because this":  {{static, pin}},
		"rule has no effect on the claim, because the ag": {{onClaim("rule", "Kubelet")}},
		"": {
			{pin}, {underFile, maintained, ownedByPod}, {underFile, onClaim("group", "fsGroup")}, {reader, maintained},
			{driverPolicy(storagev1.FileFSGroupPolicy), maintained}, {static, pin, onVolume("group", "5")},
			{policyNone, func(s *scene) { s.Settings.Maintain = true }}, {static, pin, onClaim("enabled", "false")},
		},
	} {
		for i, edits := range cases {
			s := finishedScene(edits...)
			if got, warns := Caveat(s.Request, &s.top); warns != (want != "") || !strings.Contains(got.Cause, want) {
				t.Errorf("case %d: got %+v, want %q", i, got, want)
			}
		}
	}
}
