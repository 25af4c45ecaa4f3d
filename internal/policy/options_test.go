package policy

import (
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
)

func settings(t *testing.T, file string) edit {
	t.Helper()
	read, err := config.Read("config.yaml", strings.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	return func(s *scene) { s.Settings = new(read) }
}

func class(name string) edit { return func(s *scene) { s.Volume.StorageClass = name } }

func pilot(value string) edit {
	return func(s *scene) { s.Namespace = &cluster.Namespace{Labels: map[string]string{"pilot": value}} }
}

const rollOut = `
overrides:
  - match: {storageClasses: [homes]}
    owner: runAsUser
  - match: {namespaceSelector: {matchLabels: {pilot: "true"}}}
    maintain: true
  - mode: Audit
`

func TestOverrides(t *testing.T) {
	rollingOut, entry := settings(t, rollOut), func(text string) edit { return settings(t, "overrides: [{"+text+"}]") }
	outcomes{
		"Fixing: user 1000 and group 100": {
			"the first match wins":   {rollingOut, class("homes"), pilot("true")},
			"it needs no labels":     {rollingOut, class("homes")},
			"the claim wins":         {entry("owner: 26"), ownedByPod},
			"every condition is met": {entry("match: {storageClasses: [a, b], namespaces: [team], drivers: [some.csi]}, owner: runAsUser"), class("b")},
		},
		"Fixing: all to user 26 and group 7": {"a user ID and a pin": {entry("owner: 26, group: 7"), top(0o2770, 0, 200), data}},
		"Fixing: group 100": {
			"by label":                  {rollingOut, pilot("true")},
			"another class":             {entry("match: {storageClasses: [a], namespaces: [team]}, mode: Audit"), class("b")},
			"another namespace":         {entry("match: {storageClasses: [a], namespaces: [other]}, mode: Audit"), class("a")},
			"another driver":            {entry("match: {drivers: [other.csi]}, mode: Audit")},
			"labels that do not matter": {entry("match: {drivers: [other.csi], namespaceSelector: {matchLabels: {a: b}}}, mode: Audit")},
			"Fix within OptIn":          {entry("mode: Fix"), mode(config.ModeOptIn)},
			"opted in":                  {entry("mode: OptIn"), onClaim("enabled", "true")},
			"consent":                   {entry("staticVolumes: Fix"), static, data},
			"its rule":                  {entry("rule: Kubelet"), private},
			"the claim's group wins":    {entry("group: 7"), onClaim("group", "100")},
		},
		"WouldFix: group 100": {
			"no labels match no selector": {settings(t, "overrides: [{match: {namespaceSelector: {matchExpressions: [{key: a, operator: DoesNotExist}]}}, mode: Fix}, {mode: Audit}]")},
			"everything else":             {rollingOut, pilot("false")},
			"whatever the annotations":    {rollingOut, pilot("false"), onVolume("enabled", "true")},
			"nothing overrides the pause": {entry("mode: Fix"), mode(config.ModeAudit)},
			"not even OptIn":              {entry("mode: OptIn"), mode(config.ModeAudit)},
		},
		"Disabled": {
			"OptIn":                 {entry("mode: OptIn")},
			"an entry is no opt-in": {entry("maintain: true"), mode(config.ModeOptIn)},
			"the claim's word":      {entry("mode: Fix"), onClaim("enabled", "false")},
		},
		"NeedsConsent": {
			"an entry is no consent": {entry("mode: Fix, group: 100, owner: 26, maintain: true"), static, data},
			"and can take it back":   {settings(t, "staticVolumes: Fix\noverrides: [{staticVolumes: OptIn}]"), static, data},
		},
	}.check(t)
}

func TestADecisionSaysWhichOverrideApplied(t *testing.T) {
	rollingOut := settings(t, rollOut)
	for want, edits := range map[string][]edit{
		"":             {},
		"overrides[0]": {rollingOut, class("homes")},
		"overrides[1]": {rollingOut, pilot("true")},
		"overrides[2]": {rollingOut, pilot("false")},
	} {
		if got := Decide(newScene(edits...).Request, nil); got.Override != want || got.Maintain != (want == "overrides[1]") {
			t.Errorf("got %q and maintain %v, want %q", got.Override, got.Maintain, want)
		}
	}
	if got := newScene(rollingOut, pilot("false")).decide().Remedy; !strings.Contains(got, "config.overrides[2].mode") {
		t.Errorf("the remedy does not name the entry: %s", got)
	}
}
