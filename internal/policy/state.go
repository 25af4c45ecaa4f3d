// Package policy decides, as pure functions, what the agent does with a scope:
// a directory of a volume that a pod's containers mount.
package policy

import "slices"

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
}

// NeedsSomeone reports whether a state is one to warn of.
func (s State) NeedsSomeone() bool {
	return slices.Contains([]State{InvalidAnnotation, GroupConflict, Private, NeedsConsent, Partial, Refused, Failed, Stalled, Drifted, NoAccess}, s)
}
