// Package config reads the agent's settings, and follows their file as it changes.
package config

import (
	"slices"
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
func (m *Mode) UnmarshalText(text []byte) (err error) {
	*m, err = choose(string(text), ModeFix, ModeOptIn, ModeAudit)
	return err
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
	Mode                Mode          `json:"mode"`
	Rule                perms.Rule    `json:"rule"`
	StaticVolumes       StaticVolumes `json:"staticVolumes"`
	Maintain            bool          `json:"maintain"`
	ActAsOwner          bool          `json:"actAsOwner"`
	RescanInterval      time.Duration `json:"rescanInterval"`   // Between a maintained scope's rescans. 0 is never.
	IgnoreNamespaces    []string      `json:"ignoreNamespaces"` // In lower case, as the drivers are.
	IgnoreDrivers       []string      `json:"ignoreDrivers"`
	TakeOverDrivers     []string      `json:"takeOverDrivers"`
	Exclude             []string      `json:"exclude"`             // The defaults, then the file's.
	ClaimAnnotations    []string      `json:"claimAnnotations"`    // Those of AnnotationNames that count on a claim.
	Workers             int           `json:"workers"`             // 0 leaves the choice to perms.
	MaxEntriesPerSecond int           `json:"maxEntriesPerSecond"` // 0 is no cap.
	GateMaxHold         time.Duration `json:"gateMaxHold"`
	JournalMaxSize      int64         `json:"journalMaxSize"`
	ClaimMetrics        bool          `json:"claimMetrics"` // Export each Warning with its namespace and claim.
	Overrides           []Override    `json:"overrides"`
}

// ActAsOwnerAnnotation never counts on a claim, since it goes round what the server's admin has chosen.
const ActAsOwnerAnnotation = "act-as-owner"

// AnnotationNames returns the names of the agent's annotations, without their prefix.
func AnnotationNames() []string { return append(claimAnnotationNames(), ActAsOwnerAnnotation) }

// claimAnnotationNames returns those that the setting claimAnnotations may list.
func claimAnnotationNames() []string {
	return []string{"enabled", "group", "owner", "maintain", "acl", "exclude", "rule", "rescan", "preview"}
}

// Default returns the settings of an empty file.
func Default() Settings {
	return Settings{
		ClaimAnnotations: slices.DeleteFunc(claimAnnotationNames(), func(name string) bool { return name == "rule" }),
		Exclude:          perms.DefaultExclude(),
		RescanInterval:   24 * time.Hour,
		GateMaxHold:      5 * time.Minute,
		JournalMaxSize:   256 << 20,
	}
}
