package policy

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

func TestAMisspeltPrefixIsNotPassedOver(t *testing.T) {
	for key, want := range map[string]State{
		"rwx-fsgroups/enabled":    InvalidAnnotation,
		"rwx-fsgroup.io/enabled":  InvalidAnnotation,
		"rxw-fsgroup/enabled":     InvalidAnnotation,
		"rwx-fsgroup.enabled":     InvalidAnnotation,
		"RWX-fsGroup/enabled":     Disabled,
		"backup.example/enabled":  Fixing,
		"fsgroup.example/enabled": Fixing,
	} {
		claim := &corev1.PersistentVolumeClaim{}
		claim.Name, claim.Annotations = "data", map[string]string{key: "false"}
		got := newScene(func(s *scene) { s.Claim = cluster.NewClaim(claim) }).decide()
		if got.State != want || want == InvalidAnnotation && !strings.Contains(got.Remedy, key+"-") {
			t.Errorf("%s: got %+v, want %s", key, got.Verdict, want)
		}
	}
}

func TestASuffixThatCannotNameItsSubPathIsRefusedWithOneThatCan(t *testing.T) {
	for _, c := range []struct{ suffix, dir, subPath string }{
		{"Carol", "Carol", "Carol"}, {"Carol", "Carol", "Carol/notes"}, {"home.j.doe", "home/j.doe", "home/j.doe"},
	} {
		off, key := onClaim("enabled."+c.suffix, "false"), newScene(subPath(c.dir)).key(AnnotationEnabled)
		if got := newScene(subPath(c.subPath), off).decide(); got.State != InvalidAnnotation || !strings.Contains(got.Cause, "write "+key) {
			t.Errorf("%+v: got %+v, want it to give %s", c, got.Verdict, key)
		}
		if got := newScene(subPath(c.subPath), func(s *scene) { s.Claim.Annotations[key] = "false" }).decide(); got.State != Disabled {
			t.Errorf("%+v: under %s it is %s", c, key, got.State)
		}
		if whole := newScene(off).decide(); whole.State != Fixing || !whole.Leave.Name(c.dir) {
			t.Errorf("%+v: the whole volume is %s, and its pass leaves %q", c, whole.State, whole.Leave)
		}
	}
}

func TestTheAnnotationExcludeAddsUp(t *testing.T) {
	for want, edits := range map[string][]edit{
		"*.key|my files": {onClaim("exclude", " my files, *.key, ")},
		"a|b|c":          {subPath("ann"), onVolume("exclude", "a"), onClaim("exclude", "b"), onClaim("exclude.ann", "c"), onClaim("exclude.bob", "d")},
		"keys":           {static, onClaim("exclude", "keys")},
		"":               {settings(t, "claimAnnotations: [group]"), onClaim("exclude", "keys")},
	} {
		s := newScene(edits...)
		got := s.decide()
		if names := strings.Join(slices.Sorted(slices.Values(got.Target.ExcludeData)), "|"); names != want || got.State != Fixing {
			t.Errorf("got %q and %s, want %q", names, got.State, want)
		}
		if !got.Target.Excludes(".snapshot") {
			t.Errorf("with %q, the setting no longer counts", want)
		}
	}
	outcomes{
		"Disabled": {"a subPath inside it": {subPath("ann/keys/old"), onClaim("exclude", "key?")}},
		"InvalidAnnotation": {
			"a path":          {onClaim("exclude", "a, data/cache")},
			"a bad glob":      {onClaim("exclude", "a[")},
			"one name a line": {onClaim("exclude", "a\nb")},
			"too long":        {onClaim("exclude", strings.Repeat("a", cluster.MaxAnnotationValue+1))},
		},
	}.check(t)
}

func TestOnlyTheListedAnnotationsCountOnAClaim(t *testing.T) {
	none, withRule := settings(t, "claimAnnotations: []"), settings(t, "claimAnnotations: [rule]")
	outcomes{
		"Fixing: group 100": {
			"a pin":              {none, onClaim("group", "5")},
			"a subPath's pin":    {none, subPath("a"), onClaim("group.a", "5")},
			"an owner":           {none, ownedByPod},
			"the rule, if added": {withRule, private, onClaim("rule", "Kubelet")},
		},
		"Fixing: group 5": {"the volume's still count": {none, onVolume("group", "5")}},
		"Disabled": {
			"switching off always counts": {none, onClaim("enabled", "false")},
			"for a subPath too":           {none, subPath("a"), onClaim("enabled.a", "false")},
			"opting in does not":          {settings(t, "mode: OptIn\nclaimAnnotations: []"), onClaim("enabled", "true")},
		},
		"InvalidAnnotation": {"it may be meant to switch off": {none, onClaim("enable", "false")}},
		"Private": {
			"the volume's rule wins":   {withRule, private, onClaim("rule", "Kubelet"), onVolume("rule", "Safe")},
			"no rule for a static one": {withRule, private, static, onVolume("enabled", "true"), onClaim("rule", "Kubelet")},
		},
	}.check(t)
	if got := newScene(none, maintained, onClaim("acl", "true"), onClaim("rescan", "1"), onClaim("preview", "1")).decide(); got.Maintain ||
		got.Target.ACL || got.Annotated != (Annotated{}) {
		t.Errorf("an annotation that is not listed counts: %+v", got)
	}
}

func TestARemedyGoesToTheVolumeForWhatDoesNotCountOnAClaim(t *testing.T) {
	none, withRule := settings(t, "claimAnnotations: []"), settings(t, "claimAnnotations: [rule]")
	for want, edits := range map[string][]edit{
		"annotate pv pv --overwrite rwx-fsgroup/group=100":               {none, top(0o2770, 0, 200)},
		"annotate pvc data -n team --overwrite rwx-fsgroup/rule=Kubelet": {withRule, private},
		"annotate pv pv --overwrite rwx-fsgroup/rule=Kubelet":            {withRule, private, onVolume("rule", "Safe")},
	} {
		if got := newScene(edits...).decide().remedies(); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	s := newScene(none)
	if !strings.Contains(s.RescanCommand(), "annotate pv pv") || s.PluginRescan() != "" || !strings.Contains(s.DisableCommand(), "annotate pvc data") {
		t.Errorf("the commands are %q, %q and %q", s.RescanCommand(), s.PluginRescan(), s.DisableCommand())
	}
}
