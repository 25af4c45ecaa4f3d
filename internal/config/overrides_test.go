package config

import (
	"fmt"
	"strings"
	"testing"
)

const everyOverride = `overrides:
  - match:
      storageClasses: [homes]
      namespaces: [team-a, team-b]
      drivers: [nfs.csi.k8s.io]
    owner: 1000680000
    group: fsGroup
    acl: false
  - match:
      namespaceSelector:
        matchLabels: {pilot: "true"}
        matchExpressions:
          - {key: example.com/tier, operator: NotIn, values: [prod]}
    owner: runAsUser
    group: 0
    maintain: true
    rule: Kubelet
    staticVolumes: Fix
  - mode: Audit
`

const everyOverrideAsPrinted = `overrides:
  - {match: {storageClasses: ["homes"], namespaces: ["team-a", "team-b"], drivers: ["nfs.csi.k8s.io"]}, group: fsGroup, owner: 1000680000, acl: false}
  - {match: {namespaceSelector: {matchLabels: {"pilot": "true"}, matchExpressions: [{key: "example.com/tier", operator: NotIn, values: ["prod"]}]}}, ` +
	`rule: Kubelet, staticVolumes: Fix, group: 0, owner: runAsUser, maintain: true}
  - {mode: Audit}
`

func mustRead(t *testing.T, file string) Settings {
	t.Helper()
	settings, err := Read("config.yaml", strings.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	return settings
}

func TestEveryWayToTypeOverridesGivesTheSame(t *testing.T) {
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(everyOverride) }
	for name, file := range map[string]string{
		"plain":           everyOverride,
		"as printed":      everyOverrideAsPrinted,
		"CRLF":            with("\n", "\r\n"),
		"letter case":     with("homes", "Homes", "runAsUser", "runasuser", "fsGroup", "FSGROUP", "NotIn", "notin", "acl: false", "acl: False"),
		"quoted":          with("1000680000", `"1000680000"`, "maintain: true", `maintain: "true"`, `"true"`, "true"),
		"through Helm":    with("1000680000", "1.00068e+09"),
		"names for lists": with("[homes]", "homes", "[team-a, team-b]", "team-a, team-b", "[prod]", "prod"),
	} {
		if got := mustRead(t, file).String(); !strings.HasSuffix(got, "\n"+everyOverrideAsPrinted) {
			t.Errorf("%s gave\n%s", name, got)
		}
	}
}

func TestASelectorSelectsAsInKubernetes(t *testing.T) {
	settings := mustRead(t, everyOverride)
	if !settings.SelectsNamespaces() || mustRead(t, "overrides: [{mode: Audit}]").SelectsNamespaces() {
		t.Error("only settings with a selector need namespaces")
	}
	for want, sets := range map[bool][]map[string]string{
		true:  {{"pilot": "true"}, {"pilot": "true", "example.com/tier": "dev"}},
		false: {nil, {"pilot": "True"}, {"pilot": "true", "example.com/tier": "prod"}},
	} {
		for _, labels := range sets {
			if settings.Overrides[1].Match.NamespaceSelector.Matches(labels) != want {
				t.Errorf("%v: want %v", labels, want)
			}
		}
	}
}

func TestAFaultInAnOverrideIsNamedWithItsLine(t *testing.T) {
	entry := func(text string) string {
		return "overrides:\n  - {match: {drivers: [a]}, mode: Fix}\n  - " + text + "\n"
	}
	selector := func(text string) string { return entry("{mode: Fix, match: {namespaceSelector: " + text + "}}") }
	var bomb strings.Builder
	bomb.WriteString("overrides:\n  - &e {mode: Fix, match: {namespaceSelector: {matchExpressions: [&x {key: a, operator: Exists}")
	bomb.WriteString(strings.Repeat(", *x", 5000) + "]}}}\n" + strings.Repeat("  - *e\n", 200))

	for file, want := range map[string]string{
		entry("ownr: 5"):                                                 `line 3: overrides[1]: unknown key "ownr"; did you mean owner?`,
		entry("workers: 5"):                                              `overrides[1]: unknown key "workers"; the keys are match, mode,`,
		entry("{storageClasses: [a], mode: Fix}"):                        `unknown key "storageClasses"; it belongs under match`,
		entry("match: {drivers: [b]}") + "owner: 5":                      `line 4: unknown key "owner"; it belongs in an entry of overrides`,
		entry("{match: {storageClass: a}, mode: Fix}"):                   `line 3: overrides[1]: match: unknown key "storageClass"; did you mean storageClasses?`,
		entry("{match: {storageClasses: [a*]}, acl: true}"):              `storageClasses: "a*" is not the name of a StorageClass`,
		entry("{match: {namespaces: []}, mode: Fix}"):                    `line 3: overrides[1]: match: namespaces is empty`,
		entry("{match: {}, mode: Fix}"):                                  `match: it is empty`,
		entry("{match: , mode: Fix}"):                                    `match: expected keys with values`,
		entry("match: {drivers: [b]}\n  - mode: Fix"):                    `line 3: overrides[1]: it sets nothing`,
		entry("mode: Fix\n  - mode: Audit"):                              `line 3: overrides[1]: it has no match`,
		entry("owner: 0"):                                                `owner: "0" is not runAsUser or a user ID from 1`,
		entry("owner: postgres"):                                         `is not runAsUser or a user ID`,
		entry("owner: 1.5e+00"):                                          `is not runAsUser or a user ID`,
		entry("group: 4294967295"):                                       `is not fsGroup or a group ID`,
		entry("maintain: on"):                                            `maintain: "on" is not true or false`,
		entry("{acl: true, acl: false}"):                                 `acl is already set on line 3`,
		entry("Audit"):                                                   `overrides[1]: expected keys with values`,
		selector("{}"):                                                   `namespaceSelector is empty`,
		selector("{matchLabels: {}}"):                                    `namespaceSelector is empty`,
		selector("{pilot: a}"):                                           `unknown key "pilot"; the keys are matchLabels, matchExpressions`,
		selector("pilot=a"):                                              `namespaceSelector: expected keys with values`,
		selector("{matchLabels: {a b: c}}"):                              `"a b" is not the key of a label`,
		selector("{matchLabels: {a: b c}}"):                              `"b c" is not the value of a label`,
		selector("{matchExpressions: [{key: a}]}"):                       `needs a key and an operator`,
		selector("{matchExpressions: [{key: a, operator: In}]}"):         `In and NotIn need values`,
		selector("{matchExpressions: [{key: a, operator: Exist}]}"):      `did you mean Exists?`,
		"overrides:\n  mode: Audit":                                      `line 2: overrides takes a list`,
		"rescanInterval: 7d":                                             `there is no unit for days`,
		"rescanInterval: 24":                                             `is not 0, for never`,
		"rescanInterval: 1ms":                                            `is not 0, for never`,
		"overrides:\n" + strings.Repeat("- mode: Fix\n", maxOverrides+1): fmt.Sprintf("over the limit of %d entries", maxOverrides),
		bomb.String():                                                    "over the limit of 20000 values",
	} {
		if _, err := Read("config.yaml", strings.NewReader(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200q gave %.400v, want %s", file, err, want)
		}
	}
}
