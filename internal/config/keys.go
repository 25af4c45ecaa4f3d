package config

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	maxWorkers = 1024
	maxPace    = 1_000_000_000
)

// shape is what a key takes.
type shape uint8

const (
	single   shape = iota
	nameList       // Its items hold no comma or space, so "a, b" can only be two.
	freeList
	nested // Mappings, or a list of them.
)

// key is one key of a mapping that is read into a T.
type key[T any] struct {
	name  string
	shape shape
	// set takes the value, or one item of a list.
	set func(dst *T, value string) error
	// clear, if set, empties a list before it is read, so that the file's replaces the default.
	clear func(dst *T)
	// read replaces set for a nested value.
	read func(p *parser, dst *T, value *yaml.Node)
	// show spells the value so that it would be read back. It is empty for one that is not set.
	show func(T) string
}

func keys() []key[Settings] {
	return []key[Settings]{
		{
			name: "mode",
			set:  func(s *Settings, v string) error { return s.Mode.UnmarshalText([]byte(v)) },
			show: func(s Settings) string { return s.Mode.String() },
		},
		{
			name: "rule",
			set:  func(s *Settings, v string) error { return choose(&s.Rule, v, perms.Safe, perms.Kubelet) },
			show: func(s Settings) string { return s.Rule.String() },
		},
		{
			name: "staticVolumes",
			set:  func(s *Settings, v string) error { return choose(&s.StaticVolumes, v, StaticOptIn, StaticFix) },
			show: func(s Settings) string { return s.StaticVolumes.String() },
		},
		{
			name: "maintain",
			set:  func(s *Settings, v string) error { return setSwitch(&s.Maintain, v) },
			show: func(s Settings) string { return strconv.FormatBool(s.Maintain) },
		},
		{
			name: "rescanInterval",
			set:  func(s *Settings, v string) error { return setInterval(&s.RescanInterval, v) },
			show: func(s Settings) string { return s.RescanInterval.String() },
		},
		{
			name: "ignoreNamespaces", shape: nameList,
			set:  func(s *Settings, v string) error { return addNamespace(&s.IgnoreNamespaces, v) },
			show: func(s Settings) string { return showList(s.IgnoreNamespaces) },
		},
		{
			name: "ignoreDrivers", shape: nameList,
			set:  func(s *Settings, v string) error { return addDriver(&s.IgnoreDrivers, v) },
			show: func(s Settings) string { return showList(s.IgnoreDrivers) },
		},
		{
			name: "takeOverDrivers", shape: nameList,
			set:  func(s *Settings, v string) error { return addDriver(&s.TakeOverDrivers, v) },
			show: func(s Settings) string { return showList(s.TakeOverDrivers) },
		},
		{
			name: "exclude", shape: freeList,
			set:  func(s *Settings, v string) error { return addPattern(&s.Exclude, v) },
			show: func(s Settings) string { return showList(s.Exclude) },
		},
		{
			name: "claimAnnotations", shape: nameList,
			clear: func(s *Settings) { s.ClaimAnnotations = nil },
			set:   func(s *Settings, v string) error { return addAnnotation(&s.ClaimAnnotations, v) },
			show:  func(s Settings) string { return showList(s.ClaimAnnotations) },
		},
		{
			name: "workers",
			set:  func(s *Settings, v string) error { return setCount(&s.Workers, v, maxWorkers) },
			show: func(s Settings) string { return strconv.Itoa(s.Workers) },
		},
		{
			name: "maxEntriesPerSecond",
			set:  func(s *Settings, v string) error { return setCount(&s.MaxEntriesPerSecond, v, maxPace) },
			show: func(s Settings) string { return strconv.Itoa(s.MaxEntriesPerSecond) },
		},
		{
			name: "gateMaxHold",
			set:  func(s *Settings, v string) error { return setDuration(&s.GateMaxHold, v) },
			show: func(s Settings) string { return s.GateMaxHold.String() },
		},
		{
			name: "journalMaxSize",
			set:  func(s *Settings, v string) error { return setSize(&s.JournalMaxSize, v) },
			show: func(s Settings) string { return showSize(s.JournalMaxSize) },
		},
		{
			name: "overrides", shape: nested,
			read: func(p *parser, s *Settings, value *yaml.Node) { s.Overrides = p.overrides(value) },
			show: func(s Settings) string { return showOverrides(s.Overrides) },
		},
	}
}

// showMapping spells the keys that are set, as a YAML mapping on one line.
func showMapping[T any](keys []key[T], value T) string {
	var pairs []string
	for _, k := range keys {
		if shown := k.show(value); shown != "" {
			pairs = append(pairs, k.name+": "+shown)
		}
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}

func showList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
