package perms

import (
	"encoding/json"
	"maps"
	"math"
	"strings"
	"testing"
)

func TestFinished(t *testing.T) {
	plain, withACL := Target{Group: 100}, Target{Group: 100, ACL: true}
	for _, c := range []struct {
		top    Top
		target Target
		want   bool
	}{
		{Top{Attrs: Attrs{UID: 0, GID: 100, Mode: 0o2770}}, plain, true},
		{Top{Attrs: Attrs{UID: 7, GID: 100, Mode: 0o3777}}, plain, true},
		{Top{Attrs: Attrs{UID: 0, GID: 100, Mode: 0o0770}}, plain, false},
		{Top{Attrs: Attrs{UID: 0, GID: 100, Mode: 0o2750}}, plain, false},
		{Top{Attrs: Attrs{UID: 0, GID: 100, Mode: 0o2570}}, plain, false},
		{Top{Attrs: Attrs{UID: 0, GID: 101, Mode: 0o2770}}, plain, false},
		{Top{Attrs: Attrs{UID: 0, GID: 0, Mode: 0o2770}}, Target{}, true},
		{Top{Attrs: Attrs{UID: 0, GID: 100, Mode: 0o2770}}, withACL, false},
		{Top{Attrs: Attrs{UID: 0, GID: 100, Mode: 0o2770}, DefaultACL: ACLPresent}, withACL, true},
		{Top{Attrs: Attrs{UID: 0, GID: 100, Mode: 0o2770}, DefaultACL: ACLUnsupported}, withACL, true},
		{Top{Attrs: Attrs{UID: 0, GID: 100, Mode: 0o0770}, DefaultACL: ACLPresent}, withACL, false},
	} {
		if got := c.top.Finished(c.target); got != c.want {
			t.Errorf("%v with ACL state %d, for %+v: finished is %v", c.top, c.top.DefaultACL, c.target, got)
		}
	}
}

func TestClaimed(t *testing.T) {
	for _, c := range []struct {
		attrs           Attrs
		holdsData, want bool
	}{
		{Attrs{UID: 0, GID: 0, Mode: 0o755}, true, false},
		{Attrs{UID: 0, GID: 0, Mode: 0o777}, true, false},
		{Attrs{UID: 0, GID: 0, Mode: 0o775}, true, true},
		{Attrs{UID: 0, GID: 0, Mode: 0o775}, false, false},
		{Attrs{UID: 0, GID: 500, Mode: 0o755}, true, true},
		{Attrs{UID: 0, GID: 500, Mode: 0o755}, false, false},
		{Attrs{UID: 0, GID: 0, Mode: 0o2755}, false, true},
	} {
		if got := (Top{Attrs: c.attrs, HoldsData: c.holdsData}).Claimed(); got != c.want {
			t.Errorf("%v, holding data %v: claimed is %v", c.attrs, c.holdsData, got)
		}
	}
}

func TestRuleText(t *testing.T) {
	for name, want := range map[string]Rule{"Safe": Safe, "safe": Safe, "KUBELET": Kubelet} {
		got := Rule(9)
		if err := got.UnmarshalText([]byte(name)); err != nil || got != want {
			t.Errorf("%s is read as %v, %v", name, got, err)
		}
	}
	if err := new(Rule).UnmarshalText([]byte("fast\n")); err == nil || !strings.Contains(err.Error(), `"fast\n"`) {
		t.Errorf("an unknown rule gives %v", err)
	}
}

func TestEveryCauseSurvivesJSON(t *testing.T) {
	want := map[Cause]int{}
	for cause := CausePrivate; cause <= CauseOtherMount; cause++ {
		want[cause] = int(cause)
	}
	encoded, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	var got map[Cause]int
	if err := json.Unmarshal(encoded, &got); err != nil || !maps.Equal(got, want) {
		t.Errorf("%s is read as %v, %v", encoded, got, err)
	}
}

func TestValidateNamesTheCause(t *testing.T) {
	for want, target := range map[string]Target{
		"not a group":  {Group: math.MaxUint32},
		"Rule(7)":      {Rule: 7},
		"not a path":   {Exclude: []string{"a/b"}},
		`exclude "[a"`: {Exclude: []string{"[a"}},
	} {
		if err := target.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %v, want %q in it", target, err, want)
		}
	}
}
