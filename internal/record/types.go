// Package record is the VolumeOwnership: what the nodes remember and report of one scope.
//
// It holds no list of work. It says what the last pass was made for, and package scope
// compares that with what is wanted now. Nothing in it widens what an agent may do.
//
// After a change of the types that it holds, `make generate` makes the CRD again.
//
// +groupName=rwx-fsgroup.github.io
// +versionName=v1alpha1
// +kubebuilder:validation:Optional
package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

// VolumeOwnership is the record of a claim's whole volume, or of one of its subPaths. The claim owns it.
// Only agents write it: to ask for something, annotate the claim. A scope is the whole volume or one subPath,
// and a pass is one walk over a scope.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName=vown
// +kubebuilder:metadata:labels="app.kubernetes.io/name=rwx-fsgroup"
// +kubebuilder:printcolumn:name="SubPath",type=string,JSONPath=`.status.subPath`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Group",type=integer,JSONPath=`.status.group`
// +kubebuilder:printcolumn:name="Last Pass",type=date,JSONPath=`.status.lastPass.ended`
// +kubebuilder:printcolumn:name="Changed",type=integer,JSONPath=`.status.lastPass.changed`
// +kubebuilder:printcolumn:name="Left",type=integer,JSONPath=`.status.lastPass.left`
// +kubebuilder:printcolumn:name="Cause",type=string,JSONPath=`.status.cause`
// +kubebuilder:printcolumn:name="Remedy",type=string,JSONPath=`.status.remedy`,priority=1
type VolumeOwnership struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	// Status is the whole record. Nothing in it widens what an agent may do.
	Status Status `json:"status,omitempty"`
}

// Status is the whole record.
type Status struct {
	// Conditions has Ready, which is false while a Warning is active or a pass is pending.
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Standing   `json:",inline"`

	// SubPath is the scope's path in the volume, and empty for the whole volume.
	SubPath string `json:"subPath,omitempty"`
	// Warnings holds the worst Warning of each node, for a few nodes.
	Warnings []Warning `json:"warnings,omitempty"`

	// LastPass is the last pass that ended, however it did.
	LastPass *Pass `json:"lastPass,omitempty"`
	// Completed is the last pass that completed, unless a first pass or an undo has begun since.
	Completed *Completed `json:"completed,omitempty"`
	// InProgress is the pass that is running, or was interrupted.
	InProgress *InProgress `json:"inProgress,omitempty"`
	// NotBefore says when the pauses after the last passes end.
	NotBefore NotBefore `json:"notBefore,omitzero"`

	// ObservedRescan is the last value of the annotation rescan that a pass has completed for.
	ObservedRescan string `json:"observedRescan,omitempty"`
	// Stale is replaced by any node that knows of entries which the last pass has not seen.
	Stale Stale `json:"stale,omitzero"`
	// ObservedStale is the last token of stale that a pass has completed for.
	ObservedStale string `json:"observedStale,omitempty"`

	// Preview is the last dry run.
	Preview *Pass `json:"preview,omitempty"`
	// BegunPreview is the last value of the annotation preview that a dry run has begun for.
	BegunPreview string `json:"begunPreview,omitempty"`
	// ObservedPreview is the last value of the annotation preview that has been answered.
	ObservedPreview string `json:"observedPreview,omitempty"`

	// TopResetBy is the UID of a pod whose mount has reset the top directory's mode, and
	// whose own node does not restore it. Any node that may do so takes this for a start.
	TopResetBy string `json:"topResetBy,omitempty"`
	// TopClosed says that the top directory was closed to the group after it had been open.
	TopClosed bool `json:"topClosed,omitempty"`
	// Repaired says that maintain has made repairs, of which there is no journal.
	Repaired bool `json:"repaired,omitempty"`
	// Undone says that an undo has come since the last pass began.
	Undone bool `json:"undone,omitempty"`

	// IncompleteUndos keep Ready false until they are whole, or a pass begins.
	IncompleteUndos []IncompleteUndo `json:"incompleteUndos,omitempty"`
	// EmptyTop has the old attributes of a volume that was fixed while it was empty, for an undo.
	EmptyTop *EmptyTop `json:"emptyTop,omitempty"`

	// Journals is written only by older agents, and lists their passes, oldest first.
	Journals []LegacyJournal `json:"journals,omitempty"`
	// JournalsIncomplete is written only by older agents, and says that they have left the oldest out.
	JournalsIncomplete bool `json:"journalsIncomplete,omitempty"`
	// Holds are the claim's undone scopes. Only the whole volume's record has them, since every node watches that one.
	Holds []Hold `json:"holds,omitempty"`

	Legacy `json:",inline"`
}

// Standing is a state as `nodeagent status` shows it.
type Standing struct {
	// State is the scope's state for a pod, or the worst of them.
	State policy.State `json:"state,omitempty"`
	// Group is the scope's group: the one that it has, or that the pending pass gives it.
	// +kubebuilder:validation:Format=int64
	Group *uint32 `json:"group,omitempty"`
	// Cause says why the state holds.
	Cause string `json:"cause,omitempty"`
	// Remedy says what to do about it.
	Remedy string `json:"remedy,omitempty"`
	// OtherRemedies would do too, but widen more or need more rights.
	OtherRemedies []string `json:"otherRemedies,omitempty"`
	// Reason names a Warning that is no state of its own: Drifted or NoAccess.
	Reason policy.State `json:"reason,omitempty"`
	// Override names the entry of the setting overrides that applies, if one does.
	Override string `json:"override,omitempty"`
}

// Warning is a state that needs someone. It ends with its pod or, if that has failed, with the pod's deletion or a cure.
type Warning struct {
	// Node is the node's name.
	Node string `json:"node"`
	// Pod is the pod's name.
	Pod      string `json:"pod"`
	Standing `json:",inline"`
	// FailedAs is set if the pod has failed. It is a hash of its users and groups, for which a later check may find the cause cured.
	FailedAs string `json:"failedAs,omitempty"`
	// RescanRefused says that the state keeps a requested rescan from running on that node.
	RescanRefused bool `json:"rescanRefused,omitempty"`
}

// Values are those of the annotations group, owner and acl, or of an override's keys of the same names.
type Values struct {
	// Group pins the group.
	Group string `json:"group,omitempty"`
	// Owner says whom entries are given to.
	Owner string `json:"owner,omitempty"`
	// ACL says whether directories get a default ACL.
	ACL string `json:"acl,omitempty"`
}

// Completed is what a completed pass was made for.
type Completed struct {
	// Group is the one that it applied.
	// +kubebuilder:validation:Format=int64
	Group uint32 `json:"group"`
	// At is when it ended.
	At metav1.MicroTime `json:"at,omitzero"`
	// Took is how long the storage worked for it.
	Took metav1.Duration `json:"took,omitzero"`
	// Values are absent if it is known only from a finished top directory, or from an earlier release.
	Values *Values `json:"values,omitempty"`
	// NoACLs says that the storage rejected the default ACL that was asked for.
	NoACLs bool `json:"noACLs,omitempty"`
	// TopRefused says that the NFS server let the pass change only what lies below the top directory.
	TopRefused bool `json:"topRefused,omitempty"`
}

// Cause is why a pass is due.
type Cause string

// The causes of a pass.
const (
	// CauseFirstPass is for a top directory that is not finished.
	CauseFirstPass Cause = "FirstPass"
	// CauseRequested is for a new value of the annotation group, owner, acl or rescan, and for a hand-over.
	CauseRequested Cause = "Requested"
	// CauseStale is for a new stale token, such as that of a pod under fsGroupChangePolicy: Always.
	CauseStale Cause = "Stale"
	// CauseMissedRepairs is for a stale token of maintain's.
	CauseMissedRepairs Cause = "MissedRepairs"
	// CausePeriodic is for a background rescan: by maintain's rescanInterval, or of a scope that is larger than a check. It leaves Ready true.
	CausePeriodic Cause = "Periodic"
	// CauseStart is for the pass over the entries that a check has found to deny a starting pod. Only the history has it.
	CauseStart Cause = "Start"
)

// IsBackground reports whether the pass is one that nobody has asked for, or waits for.
func (c Cause) IsBackground() bool { return c == CauseMissedRepairs || c == CausePeriodic }

// InProgress is what it takes to resume a pass, on any node.
type InProgress struct {
	// Group is the one that it applies.
	// +kubebuilder:validation:Format=int64
	Group uint32 `json:"group"`
	// Cause is why it began.
	Cause Cause `json:"cause"`
	// Node makes its latest part, or made it.
	Node string `json:"node,omitempty"`
	// Started is when that part began.
	Started metav1.MicroTime `json:"started,omitzero"`

	// Values are as they were when the pass first began. It stores them when it completes.
	Values *Values `json:"values,omitempty"`
	// Rescan is the annotation's value at that time.
	Rescan string `json:"rescan,omitempty"`
	// Stale is the stale token at that time.
	Stale string `json:"stale,omitempty"`

	// Checkpoint is where it goes on.
	Checkpoint string `json:"checkpoint,omitempty"`
	// Took is how long its parts have taken since the last pause, so that interruptions do not shorten the next.
	Took metav1.Duration `json:"took,omitzero"`
	// Entries is how many files and directories its latest part has met.
	Entries int64 `json:"entries,omitempty"`
}

// Stale is a token that is only ever compared, so that no node's clock matters.
type Stale struct {
	// Token differs from observedStale until a pass has completed for it.
	Token string `json:"token,omitempty"`
	// Cause is that of the pass which it makes due.
	Cause Cause `json:"cause,omitempty"`
}

// NotBefore has a time for each kind of pass, so that none that a person asks for waits for the agent's own.
type NotBefore struct {
	// Automatic is for a pass that nobody has requested. It follows every pass.
	Automatic metav1.MicroTime `json:"automatic,omitzero"`
	// Requested follows the last requested pass.
	Requested metav1.MicroTime `json:"requested,omitzero"`
	// Preview follows the last dry run.
	Preview metav1.MicroTime `json:"preview,omitzero"`
}

// Pass is what a pass did, or in a preview would do.
type Pass struct {
	// Node made the pass.
	Node string `json:"node"`
	// SubPath is empty for the whole volume, and for a sum of several scopes.
	SubPath string `json:"subPath,omitempty"`
	// Group is the one that it applies.
	// +kubebuilder:validation:Format=int64
	Group uint32 `json:"group"`
	// Started is when it began.
	// +nullable
	Started metav1.Time `json:"started"`
	// Ended is when it ended.
	// +nullable
	Ended metav1.Time `json:"ended"`
	// Owner is whom it gives entries to: runAsUser, a user ID, or empty for nobody.
	Owner string `json:"owner,omitempty"`
	// Override names the entry of the setting overrides that applied, if one did.
	Override string `json:"override,omitempty"`
	// Result is as in the metric passes_total.
	Result string `json:"result"`
	// Message says why the result is not "fixed".
	Message string `json:"message,omitempty"`
	// Request is the value of the annotation that asked for a preview.
	Request string `json:"request,omitempty"`
	// Scopes is how many scopes the counts sum up, if that is more than one.
	Scopes int `json:"scopes,omitempty"`

	// Changed counts the entries that it changed, or in a preview would change.
	Changed int64 `json:"changed"`
	// AlreadyRight counts the entries that needed no change.
	AlreadyRight int64 `json:"alreadyRight"`
	// Left counts the entries that it left on purpose.
	Left int64 `json:"left"`
	// Failed counts the entries that it could not read or change.
	Failed int64 `json:"failed"`
	// Changes are a few of those that a preview would make.
	Changes []string `json:"changes,omitempty"`
	// LeftBy is what it left, by cause.
	LeftBy []Left `json:"leftBy,omitempty"`
	// Failures are a few of the entries that could not be changed.
	Failures []string `json:"failures,omitempty"`
}

// Left is the entries that a pass left for one cause.
type Left struct {
	// Cause is why they were left.
	Cause string `json:"cause"`
	// Count is how many there are.
	Count int64 `json:"count"`
	// Examples are a few of their paths from the volume's root, quoted.
	Examples []string `json:"examples,omitempty"`
}

// IsStale reports whether the stale token is not the last pass's.
func (s *Status) IsStale() bool { return s.Stale.Token != "" && s.Stale.Token != s.ObservedStale }

// IsPending reports whether a pass that keeps Ready false has yet to complete.
func (s *Status) IsPending() bool {
	return s.IsStale() || s.InProgress != nil && s.InProgress.Cause != CausePeriodic
}

// CompletedAt returns when the last pass completed, or the zero time.
func (s *Status) CompletedAt() metav1.MicroTime {
	if s.Completed == nil {
		return metav1.MicroTime{}
	}
	return s.Completed.At
}

// CompletedFor reports whether the last pass has completed, and applied that group.
func (s *Status) CompletedFor(group uint32) bool {
	return s.Completed != nil && s.Completed.Group == group
}

// InProgressFor reports whether a pass for that group is running, or was interrupted.
func (s *Status) InProgressFor(group uint32) bool {
	return s.InProgress != nil && s.InProgress.Group == group
}

func (w Warning) isOfNode(node string) bool { return w.Node == node && w.FailedAs == "" }

// FailedPods names the pods that have a Warning for having failed with that identity, at most one for each node.
func (s *Status) FailedPods(identity string) (names []string) {
	for _, warning := range s.Warnings {
		if warning.FailedAs == identity {
			names = append(names, warning.Pod)
		}
	}
	return names
}

// WarningOf returns the Warning of a node's running pods, or nil.
func (s *Status) WarningOf(node string) *Warning {
	for _, warning := range s.Warnings {
		if warning.isOfNode(node) {
			return &warning
		}
	}
	return nil
}
