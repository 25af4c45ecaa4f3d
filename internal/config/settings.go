// Package config reads the agent's settings, and follows their file as it changes.
package config

import (
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Mode says which volumes the agent may write to.
type Mode uint8

const (
	// ModeFix handles every volume that is not switched off.
	ModeFix Mode = iota
	// ModeOptIn handles only the volumes that are switched on.
	ModeOptIn
	// ModeAudit writes to no volume, whatever its annotations.
	ModeAudit
)

func (m Mode) String() string { return [...]string{"Fix", "OptIn", "Audit"}[m] }

// MarshalText spells the mode as the config file does.
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText accepts a mode in any letter case.
func (m *Mode) UnmarshalText(text []byte) error {
	return choose(m, string(text), ModeFix, ModeOptIn, ModeAudit)
}

// StaticVolumes says whether a hand-made PersistentVolume needs its own consent.
type StaticVolumes uint8

const (
	// StaticOptIn waits for the annotation on the PersistentVolume.
	StaticOptIn StaticVolumes = iota
	// StaticFix gives that consent for all of them.
	StaticFix
)

func (s StaticVolumes) String() string { return [...]string{"OptIn", "Fix"}[s] }

// Settings is the whole content of a config file, defaults filled in.
type Settings struct {
	Mode          Mode
	Rule          perms.Rule
	StaticVolumes StaticVolumes
	Maintain      bool
	// RescanInterval is the time between a maintained scope's rescans. 0 is never.
	RescanInterval time.Duration
	Overrides      []Override
	// ClaimAnnotations are those of AnnotationNames that count on a claim.
	ClaimAnnotations []string

	// These three are in lower case.
	IgnoreNamespaces, IgnoreDrivers, TakeOverDrivers []string

	Exclude             []string // The defaults, then the file's.
	Workers             int      // 0 leaves the choice to perms.
	MaxEntriesPerSecond int      // 0 is no cap.
	GateMaxHold         time.Duration
	JournalMaxSize      int64
}

// AnnotationNames returns the names of the agent's annotations, without their prefix.
func AnnotationNames() []string {
	return []string{"enabled", "group", "owner", "maintain", "acl", "exclude", "rule", "rescan", "preview"}
}

// Default returns the settings of an empty file.
func Default() Settings {
	return Settings{
		ClaimAnnotations: slices.DeleteFunc(AnnotationNames(), func(name string) bool { return name == "rule" }),
		Exclude:          perms.DefaultExclude(),
		RescanInterval:   24 * time.Hour,
		GateMaxHold:      5 * time.Minute,
		JournalMaxSize:   256 << 20,
	}
}

// Equal reports whether both hold the same value for every key.
func (s Settings) Equal(other Settings) bool {
	return !slices.ContainsFunc(keys(), func(k key[Settings]) bool { return k.show(s) != k.show(other) })
}

// String returns the settings as a config file.
func (s Settings) String() string {
	var b strings.Builder
	for _, k := range keys() {
		value := k.show(s)
		if !strings.HasPrefix(value, "\n") {
			value = " " + value
		}
		b.WriteString(k.name + ":" + value + "\n")
	}
	return b.String()
}

// LogValue logs the settings under the names of their keys.
func (s Settings) LogValue() slog.Value {
	var attrs []slog.Attr
	for _, k := range keys() {
		attrs = append(attrs, slog.String(k.name, strings.TrimSpace(k.show(s))))
	}
	return slog.GroupValue(attrs...)
}
