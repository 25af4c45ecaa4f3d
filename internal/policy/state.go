// Package policy decides, as pure functions, what the agent does with a scope:
// a directory of a volume that a pod's containers mount.
package policy

import (
	"cmp"
	"slices"
)

// State is where a scope stands for one pod.
type State string

// The states that Decide returns, in the order in which it tries them.
const (
	Disabled          State = "Disabled"
	InvalidAnnotation State = "InvalidAnnotation"
	ReadOnly          State = "ReadOnly"
	NoGroup           State = "NoGroup"
	LeftToDriver      State = "LeftToDriver"
	LeftToKubelet     State = "LeftToKubelet"
	NotShared         State = "NotShared"
	Pending           State = "Pending"
	UpToDate          State = "UpToDate"
	RunsAsRoot        State = "RunsAsRoot"
	GroupConflict     State = "GroupConflict"
	Private           State = "Private"
	NeedsConsent      State = "NeedsConsent"
	WouldFix          State = "WouldFix"
	Fixing            State = "Fixing"
)

// The states in which Fixing can end, besides UpToDate.
const (
	Partial State = "Partial"
	Refused State = "Refused"
	Failed  State = "Failed"
	Stalled State = "Stalled"
)

// What a pod can be told besides its state. Neither is ever a scope's state.
const (
	Drifted  State = "Drifted"
	NoAccess State = "NoAccess"
)

// States returns every state.
func States() []State {
	return []State{
		Disabled, InvalidAnnotation, ReadOnly, NoGroup, LeftToDriver, LeftToKubelet, NotShared, Pending,
		UpToDate, RunsAsRoot, GroupConflict, Private, NeedsConsent, WouldFix, Fixing, Partial, Refused, Failed, Stalled,
	}
}

// Verdict is a state, why it holds and, if it needs someone, what they can do.
// A command in a remedy stands between backticks.
type Verdict struct {
	State  State
	Cause  string
	Remedy string
	// More has the other remedies, one on a line. The record shows them, and an Event does not.
	More string
	// Key is set if Cause has details that change often, such as modes, counts or file names. See CauseKey.
	Key string
}

// CauseKey is the same for two verdicts of one state if the second deserves no new Event.
// IDs count: group 200 is another cause than group 300.
func (v Verdict) CauseKey() string { return cmp.Or(v.Key, v.Cause) }

// NeedsSomeone reports whether a state is one to warn of.
func (s State) NeedsSomeone() bool {
	return slices.Contains([]State{InvalidAnnotation, GroupConflict, Private, NeedsConsent, Partial, Refused, Failed, Stalled, Drifted, NoAccess}, s)
}

// declinesPass reports whether the pod asks for a pass in this state, and the agent leaves the scope as it is.
func (s State) declinesPass() bool { return s == GroupConflict || s == Private || s == NeedsConsent }
