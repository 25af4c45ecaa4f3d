package report

import "slices"

// Reason is an Event's reason.
type Reason string

// The reasons of Normal Events.
const (
	Fixed      Reason = "VolumeOwnershipFixed"
	Fixing     Reason = "VolumeOwnershipFixing"
	WouldFix   Reason = "VolumeOwnershipWouldFix"
	RunsAsRoot Reason = "VolumeOwnershipRunsAsRoot"
)

// The reasons of Warnings.
const (
	Partial           Reason = "VolumeOwnershipPartial"
	Refused           Reason = "VolumeOwnershipRefused"
	Failed            Reason = "VolumeOwnershipFailed"
	Stalled           Reason = "VolumeOwnershipStalled"
	GroupConflict     Reason = "VolumeOwnershipGroupConflict"
	Private           Reason = "VolumeOwnershipPrivate"
	NeedsConsent      Reason = "VolumeOwnershipNeedsConsent"
	InvalidAnnotation Reason = "VolumeOwnershipInvalidAnnotation"
	NoAccess          Reason = "VolumeOwnershipNoAccess"
	HoldExpired       Reason = "VolumeOwnershipHoldExpired"
	// Drifted is a Normal Event if it is sent as [Event.Mild].
	Drifted       Reason = "VolumeOwnershipDrifted"
	InvalidConfig Reason = "InvalidConfig"
)

// IsWarning reports whether an Event with this reason needs someone.
func (r Reason) IsWarning() bool {
	return !slices.Contains([]Reason{Fixed, Fixing, WouldFix, RunsAsRoot}, r)
}
