// Package history is the VolumeOwnershipPass: one object for each pass that has changed data.
// These objects say who changed what and why, and give the order in which passes are undone.
//
// A pass writes its journal ahead on its node. When it ends, a small journal is copied
// into its object, so that any node can undo it.
//
// After a change of the types in types.go, `make generate` makes the CRD again.
//
// +groupName=rwx-fsgroup.github.io
// +versionName=v1alpha1
// +kubebuilder:validation:Optional
package history

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// VolumeOwnershipPass is one pass that has changed data. It lies in the agent's namespace, since
// it names files, and its PersistentVolume owns it. Only agents write it. An admin may delete one that
// cannot be undone, and so accept that its changes stay.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,path=volumeownershippasses,shortName=vpass
// +kubebuilder:metadata:labels="app.kubernetes.io/name=rwx-fsgroup"
// +kubebuilder:printcolumn:name="Claim Namespace",type=string,JSONPath=`.status.claim.namespace`
// +kubebuilder:printcolumn:name="Claim",type=string,JSONPath=`.status.claim.name`
// +kubebuilder:printcolumn:name="SubPath",type=string,JSONPath=`.status.subPath`
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.status.node`
// +kubebuilder:printcolumn:name="Started",type=date,JSONPath=`.status.started`
// +kubebuilder:printcolumn:name="Cause",type=string,JSONPath=`.status.cause`
// +kubebuilder:printcolumn:name="Changed",type=integer,JSONPath=`.status.changed`
// +kubebuilder:printcolumn:name="Journal",type=string,JSONPath=`.status.journal.location`
// +kubebuilder:printcolumn:name="Undone",type=boolean,JSONPath=`.status.undo.done`
type VolumeOwnershipPass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	// Status is the whole pass.
	Status Status `json:"status,omitempty"`
}

// Status is the whole pass.
type Status struct {
	// Order is greater than that of every earlier pass over any of the same entries, whatever the nodes' clocks say.
	Order int64 `json:"order"`
	// Claim is the one through which it was made.
	Claim Claim `json:"claim"`
	// Volume is the PersistentVolume's name.
	Volume     string `json:"volume"`
	record.Dir `json:",inline"`
	// Node made the pass.
	Node string `json:"node"`
	// Started is when it began.
	Started metav1.Time `json:"started,omitzero"`
	// Ended is absent while it runs, and after a kill until that node's agent is back.
	Ended metav1.Time `json:"ended,omitzero"`

	// Cause is why it was made. It is absent for the passes of older agents.
	Cause record.Cause `json:"cause,omitempty"`
	// Pod is the one whose mount it went through. Unless it was requested, it was made for that pod.
	Pod string `json:"pod,omitempty"`
	// Request is the value of the annotation rescan, if a new one asked for it.
	Request string `json:"request,omitempty"`
	// Values are those of the annotations that it followed.
	Values record.Values `json:"values,omitzero"`
	// Group is the one that it applied.
	// +kubebuilder:validation:Format=int64
	Group *uint32 `json:"group,omitempty"`
	// ChangesTop says that the top directory was not finished before it.
	ChangesTop bool `json:"changesTop,omitempty"`
	// Resumes says that it goes on with the scope's previous pass, which was interrupted.
	Resumes bool `json:"resumes,omitempty"`

	Outcome `json:",inline"`
	// Journal lists its changes.
	Journal Journal `json:"journal"`
	// Undo says how far it has been undone.
	Undo Undo `json:"undo,omitzero"`
	// Dropped sums up the scope's earlier passes that are no longer kept.
	Dropped Dropped `json:"dropped,omitzero"`
}

// Claim names a PersistentVolumeClaim.
type Claim struct {
	// Namespace is the claim's.
	Namespace string `json:"namespace"`
	// Name is the claim's.
	Name string `json:"name"`
	// UID tells it from a later claim of that name.
	UID types.UID `json:"uid"`
}

// Outcome is how a pass has ended.
type Outcome struct {
	// Result is as in the metric passes_total.
	Result string `json:"result,omitempty"`
	// Changed counts the entries that it changed.
	Changed int64 `json:"changed,omitempty"`
	// AlreadyRight counts the entries that needed no change.
	AlreadyRight int64 `json:"alreadyRight,omitempty"`
	// Left counts the entries that it left on purpose.
	Left int64 `json:"left,omitempty"`
	// Failed counts the entries that it could not read or change.
	Failed int64 `json:"failed,omitempty"`
}

// Location is where a journal can be had.
// +kubebuilder:validation:Enum=Node;Copied;Lost;None
type Location string

// The locations of a journal.
const (
	// OnNode is in the state directory of the node that made the pass, and nowhere else.
	OnNode Location = "Node"
	// Copied is in the object too.
	Copied Location = "Copied"
	// Lost is for one that its node has dropped, or no longer finds.
	Lost Location = "Lost"
	// None is for a pass under journalMaxSize: 0.
	None Location = "None"
)

// Journal is a pass's undo journal, or where to find it.
type Journal struct {
	// Location is where it can be had.
	Location Location `json:"location"`
	// Size is its length in bytes when the pass ended.
	Size int64 `json:"size,omitempty"`
	// Copy is the whole file, of up to 256 KiB.
	// +kubebuilder:validation:MaxLength=349528
	Copy []byte `json:"copy,omitempty"`
	// Privileged says that the copy has devices, or files with set-ID bits or capabilities. Those come back only from the node's own file.
	Privileged bool `json:"privileged,omitempty"`
	// Legacy is set for the passes of an older agent, which named its files otherwise.
	Legacy *Legacy `json:"legacy,omitempty"`
}

// Legacy picks an older agent's journals among those of its node.
type Legacy struct {
	// ScopeIDs are what their names may begin with. The first is the scope's present one.
	ScopeIDs []string `json:"scopeIDs"`
	// From leaves out those that were written before.
	From metav1.MicroTime `json:"from,omitzero"`
	// Until leaves out those that were written since.
	Until metav1.MicroTime `json:"until,omitzero"`
	// Gap says that the agent could not record all that it changed.
	Gap bool `json:"gap,omitempty"`
	// Tried says that such an agent has gone through them out of turn, and marked them as undone all the same.
	Tried bool `json:"tried,omitempty"`
}

// Undo is what undos have done with a pass. None goes through the same part of it twice.
type Undo struct {
	// Done says that all of its journal has been gone through.
	Done bool `json:"done,omitempty"`
	// Within lists the directories in which it is undone, until it is done.
	Within []record.Dir `json:"within,omitempty"`
	// Shortfall says which of its changes there stay all the same.
	Shortfall string `json:"shortfall,omitempty"`
	// Node made the latest undo.
	Node string `json:"node,omitempty"`
	// At is when that ended.
	At metav1.Time `json:"at,omitzero"`
	// Held lists the claims of the same storage that have got a hold for it, until one of them is fixed again.
	Held []Claim `json:"held,omitempty"`
}

// Dropped sums up passes that were deleted to keep the history short, and were not undone.
type Dropped struct {
	// Passes is how many there were.
	Passes int `json:"passes"`
	// Changed counts the entries that they changed.
	Changed int64 `json:"changed"`
	// First is when the oldest began.
	First metav1.Time `json:"first,omitzero"`
	// Last is when the newest began.
	Last metav1.Time `json:"last,omitzero"`
}
