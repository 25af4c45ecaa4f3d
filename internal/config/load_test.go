package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const everyKey = `mode: Audit
rule: Kubelet
staticVolumes: Fix
ignoreNamespaces: [kube-system, monitoring]
ignoreDrivers:
  - smb.csi.k8s.io
takeOverDrivers: [cephfs.csi.ceph.com]
exclude: ["*.tmp"]
claimAnnotations: [rescan, rule]
workers: 8
maxEntriesPerSecond: 1000000
gateMaxHold: 90s
journalMaxSize: 1Gi
maintain: true
rescanInterval: 168h
claimMetrics: true
`

func everySetting() Settings {
	return Settings{
		Mode: ModeAudit, Rule: perms.Kubelet, StaticVolumes: StaticFix,
		IgnoreNamespaces: []string{"kube-system", "monitoring"},
		IgnoreDrivers:    []string{"smb.csi.k8s.io"},
		TakeOverDrivers:  []string{"cephfs.csi.ceph.com"},
		Exclude:          append(perms.DefaultExclude(), "*.tmp"),
		ClaimAnnotations: []string{"rescan", "rule"},
		Workers:          8, MaxEntriesPerSecond: 1_000_000,
		GateMaxHold: 90 * time.Second, JournalMaxSize: 1 << 30,
		Maintain: true, RescanInterval: 168 * time.Hour, ClaimMetrics: true,
	}
}

func expectSettings(t *testing.T, file string, want Settings) {
	t.Helper()
	got, err := Read("config.yaml", strings.NewReader(file))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%q gave error %v and\n%vwant\n%v", file, err, got, want)
	}
}

func TestEveryWayToTypeItGivesTheSameSettings(t *testing.T) {
	encode := func(e encoding.Encoding, s string) string {
		encoded, err := e.NewEncoder().String(s)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(everyKey) }
	for name, file := range map[string]string{
		"plain":             everyKey,
		"as printed":        everySetting().String(),
		"CRLF":              with("\n", "\r\n"),
		"BOM":               "\ufeff" + everyKey,
		"UTF-16LE":          encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), with("\n", "\r\n")),
		"UTF-16BE":          encode(unicode.UTF16(unicode.BigEndian, unicode.UseBOM), everyKey),
		"Latin-1 comment":   encode(charmap.Windows1252, "# geändert\n"+everyKey),
		"comments":          "# Top\n" + with("\n", " # Why\n"),
		"document marks":    "---\n# Nothing\n---\n" + everyKey + "---\n",
		"indented":          "    " + with("\n", "\n    "),
		"letter case":       with("Audit", "AUDIT", "Kubelet", "kubelet", "Fix", "fix", "90s", "90S", "1Gi", "1gi", "monitoring", "Monitoring", "smb", "SMB"),
		"quoted":            with("8\n", "\"8\"\n", "1000000", "' 1000000 '", "Audit", `"Audit "`),
		"other numbers":     with("8\n", "08\n", "1000000", "1e+06", "90s", "1m 30s", "1Gi", "1024 MiB"),
		"bytes":             with("1Gi", "1073741824", "1000000", "1_000_000"),
		"names for lists":   with("[kube-system, monitoring]", "kube-system, monitoring", "[cephfs.csi.ceph.com]", "cephfs.csi.ceph.com", `["*.tmp"]`, `"*.tmp"`),
		"annotations' keys": with("[rescan, rule]", "rwx-fsgroup/rescan, Rule, rescan"),
		"a default, listed": with(`["*.tmp"]`, `[.snap, "*.tmp", "*.tmp"]`),
		"JSON with tabs": "{\n\t" + `"mode":"Audit", "rule": "Kubelet", "staticVolumes": "Fix",` + "\n\t" +
			`"ignoreNamespaces": ["kube-system", "monitoring"], "ignoreDrivers": ["smb.csi.k8s.io"],
			"takeOverDrivers": ["cephfs.csi.ceph.com"], "exclude": ["*.tmp"], "claimAnnotations": ["rescan", "rule"], "workers": 8,
			"maxEntriesPerSecond": 1000000, "gateMaxHold": "90s", "journalMaxSize": "1Gi", "maintain": true, "rescanInterval": "168h",
			"claimMetrics": true}`,
	} {
		t.Run(name, func(t *testing.T) { expectSettings(t, file, everySetting()) })
	}
}

func TestAFileThatSaysNothingGivesTheDefaults(t *testing.T) {
	want := Settings{
		Mode: ModeFix, Rule: perms.Safe, StaticVolumes: StaticOptIn, Exclude: perms.DefaultExclude(),
		GateMaxHold: 5 * time.Minute, JournalMaxSize: 256 << 20, RescanInterval: 24 * time.Hour,
		ClaimAnnotations: []string{"enabled", "group", "owner", "maintain", "acl", "exclude", "rescan", "preview"},
	}
	for _, file := range []string{"", "\n", "\ufeff", "\xff\xfe", "# mode: Audit\n", "---\n", "{}", "null", "exclude:\nignoreDrivers: []\n", want.String()} {
		expectSettings(t, file, want)
	}
}

func TestAnEmptyListLetsNoAnnotationCountOnAClaim(t *testing.T) {
	want := Default()
	want.ClaimAnnotations = nil
	expectSettings(t, "claimAnnotations: []", want)
	expectSettings(t, want.String(), want)
}

func TestASmallMInASizeIsMega(t *testing.T) {
	want := Default()
	want.JournalMaxSize = 256_000_000
	expectSettings(t, "journalMaxSize: 256m", want)
	expectSettings(t, want.String(), want)
}

func TestAFaultIsNamedWithItsLine(t *testing.T) {
	for file, want := range map[string]string{
		"\nmdoe: Audit":                    `config.yaml: line 2: unknown key "mdoe"; did you mean mode?`,
		"Mode: Audit":                      `did you mean mode?`,
		"ignore_namespace: [a]":            `did you mean ignoreNamespaces?`,
		"maxWorkers: 3":                    `did you mean workers?`,
		"colour: red":                      `unknown key "colour"; the keys are mode, rule,`,
		"\"a\\e[2J\": 1":                   `unknown key "a\x1b[2J"`,
		"mode: Audit\r\n\r\nmode: Fix":     `line 3: mode is already set on line 1`,
		`{"mode":"Audit","mode":"Fix"}`:    `mode is already set`,
		"mode: Audti":                      `line 1: mode: "Audti" is not Fix, OptIn or Audit; did you mean Audit?`,
		"mode: opt-in":                     `did you mean OptIn?`,
		"rule: save":                       `is not Safe or Kubelet; did you mean Safe?`,
		"staticVolumes: true":              `"true" is not OptIn or Fix`,
		"mode:":                            `mode has no value`,
		"mode:Audit":                       `line 1: expected lines like "mode: Audit"`,
		"mode: [Audit]":                    `mode takes a single value`,
		"workers: -1":                      `is not a whole number from 0 to 1024`,
		"workers: 2.5":                     `is not a whole number`,
		"workers: NaN":                     `is not a whole number`,
		"maxEntriesPerSecond: 5.000":       `could be a decimal or thousands`,
		"claimMetrics: all":                `"all" is not true or false`,
		"gateMaxHold: 300":                 `"300" is not a length of time with its unit`,
		"journalMaxSize: 256":              `is not a size from 1Ki to 1Ti`,
		"journalMaxSize: 9999999Ei":        `is not a size`,
		"exclude:\n- a\n- data/cache":      `line 3: exclude: "data/cache" is not a file name`,
		`exclude: ["a["]`:                  `is not a valid glob`,
		"exclude: a, b":                    `could be one name or several`,
		"exclude:\n- a: b":                 `line 2: exclude takes a list of names`,
		"exclude:\n- caf\xe9":              "line 2: exclude: \"caf\ufffd\" is not UTF-8",
		"exclude:\n- *.tmp":                `line 2: not valid YAML: a value that begins with * needs quotes`,
		"mode: Fix\nexclude: [*tmp]":       `line 2: not valid YAML: a value that begins with * needs quotes`,
		"exclude:\n\t- a":                  `line 2: not valid YAML: indent with spaces`,
		"```yaml\nmode: Fix\n```":          `line 1: not valid YAML: remove the Markdown fence`,
		"// Why\n{\"mode\": \"Fix\"}":      `line 1: not valid YAML: a comment begins with #`,
		"mode:\u00a0Audit\nrule: Safe":     `line 1: not valid YAML: type a plain space`,
		"claimAnnotations: [gruop]":        `claimAnnotations: "gruop" is not enabled, group, owner, maintain, acl, exclude, rule, rescan or preview; did you mean group?`,
		"claimAnnotations: [act-as-owner]": `"act-as-owner" is not enabled,`,
		"claimAnnotations: [group.a]":      `"group.a" is not enabled,`,
		"claimAnnotations:":                `claimAnnotations has no value; give a list, [] for an empty one`,
		`claimAnnotations: ""`:             `claimAnnotations has no value`,
		"claimAnnotations:\n- # group":     `claimAnnotations has no value`,
		"claimAnnotation: [group]":         `did you mean claimAnnotations?`,
		"mode: 'Fix\n":                     `not valid YAML`,
		`ignoreNamespaces: ["kube-*"]`:     `is not the name of a namespace`,
		`ignoreDrivers: ["*"]`:             `is not the name of a driver`,
		"mode: Audit\n---\nmode: Fix":      `line 3: a second document`,
		"apiVersion: v1\nkind: ConfigMap":  `this is a Kubernetes manifest`,
		"\x7fELF\x02\x00":                  `not a text file`,
		"m\x00o\x00d\x00e\x00":             `UTF-16 without a byte order mark; save it as UTF-8`,
		"\x00m\x00o\x00d\x00e":             `UTF-16 without a byte order mark; save it as UTF-8`,
		"mode: x\nrule: y":                 "Audit\nconfig.yaml: line 2: rule:",
		strings.Repeat("x: 1\n", 20):       "and 12 more",
	} {
		got, err := Read("config.yaml", strings.NewReader(file))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %s", file, err, want)
		}
		if !reflect.DeepEqual(got, Settings{}) {
			t.Errorf("%q gave settings in part: %v", file, got)
		}
	}
}

func TestInputPastALimitIsRefusedByName(t *testing.T) {
	const sizes, expanded = "is not a size from 1Ki to 1Ti", "over the limit of 20000 values or 1 MiB"
	aliases := func(key, value string, n int) string {
		return key + ": [&a " + value + strings.Repeat(", *a", n) + "]"
	}
	for name, test := range map[string]struct{ file, want string }{
		"a huge exponent":         {"journalMaxSize: 1e999999999", sizes},
		"a tiny exponent":         {"journalMaxSize: 1e-0999999999", sizes},
		"an exponent that wraps":  {"journalMaxSize: 1e4294967302", sizes},
		"an exponent in a count":  {"workers: 1e999999999", "from 0 to 1024"},
		"endless digits":          {"journalMaxSize: " + strings.Repeat("9", 500_000), "over the limit of 1024 bytes"},
		"aliases of a bad name":   {aliases("ignoreDrivers", strings.Repeat("_", 4096), 2000), expanded},
		"aliases of many names":   {aliases("ignoreDrivers", strings.Repeat("_ ", 2048), 200), expanded},
		"aliases of a good value": {aliases("exclude", strings.Repeat("x", 1000), 2000), expanded},
		"a dense list":            {"exclude: [" + strings.Repeat("a,", 500_000) + "]", "over the limit of 60000 lines and commas"},
		"many keys":               {strings.Repeat("x: 1\n", maxValues+1), expanded},
	} {
		if _, err := Read("config.yaml", strings.NewReader(test.file)); !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%s: got %.200v, want %s", name, err, test.want)
		}
	}
	want := Default()
	want.JournalMaxSize, want.IgnoreDrivers, want.TakeOverDrivers = 1e9, []string{"a.io"}, []string{"a.io"}
	expectSettings(t, "journalMaxSize: 1e+009\nignoreDrivers: &a [a.io]\ntakeOverDrivers: *a", want)
}

func TestLoadNamesAPathThatIsNoConfigFile(t *testing.T) {
	dir := t.TempDir()
	huge := filepath.Join(dir, "huge")
	if err := os.WriteFile(huge, []byte(strings.Repeat("\n", maxFileSize+1)), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{dir, filepath.Join(dir, "missing"), huge} {
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("Load(%s) gave %v", path, err)
		}
	}
}

func TestJournalsCanBeSwitchedOff(t *testing.T) {
	want := Default()
	want.JournalMaxSize = 0
	for _, file := range []string{"journalMaxSize: 0", `journalMaxSize: "0"`, want.String()} {
		expectSettings(t, file, want)
	}
}
