// Package control is how the commands status and undo talk to the running
// agent: JSON over a Unix socket in its state directory, for root alone.
// It also has the JSON that nodeagent prints for the kubectl plugin.
package control

import (
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// DefaultStateDir is where the manifest keeps the agent's files.
const DefaultStateDir = "/var/lib/rwx-fsgroup"

// Status is what the agent knows of its node.
type Status struct {
	Node     string      `json:"node"`
	Mode     config.Mode `json:"mode"`
	Gate     GateState   `json:"gate"`
	NotReady string      `json:"notReady,omitempty"`
	Scopes   []Scope     `json:"scopes"`
}

// GateState says whether containers wait for their volumes.
type GateState string

// Containers wait only while the gate is connected, which it never is on a node without NRI.
const (
	GateConnected    GateState = "Connected"
	GateNotConnected GateState = "NotConnected"
	GateOff          GateState = "Off"
)

// Scope is one pod's scope.
type Scope struct {
	Namespace string  `json:"namespace"`
	Pod       string  `json:"pod"`
	Claim     string  `json:"claim"`
	Volume    string  `json:"volume"`
	SubPath   string  `json:"subPath,omitempty"`
	Group     *uint32 `json:"group,omitempty"`
	Owner     *uint32 `json:"owner,omitempty"`
	// Override names the entry of the setting overrides that applies, if one does.
	Override string       `json:"override,omitempty"`
	State    policy.State `json:"state"`
	Cause    string       `json:"cause"`
	Remedy   string       `json:"remedy,omitempty"`
	// OtherRemedies would do too, but widen more or need more rights.
	OtherRemedies []string  `json:"otherRemedies,omitempty"`
	Progress      *Progress `json:"progress,omitempty"`
}

// Progress is how far a running pass has come.
type Progress struct {
	Entries int64 `json:"entries"`
	Changed int64 `json:"changed"`
	// Total is an estimate, which only CephFS gives.
	Total   int64   `json:"total,omitempty"`
	Seconds float64 `json:"seconds"`
}

// UndoRequest names the claim whose passes are to be taken back.
type UndoRequest struct {
	Namespace, Claim string
	// SubPath, if set, limits the undo to that directory of the volume. The
	// Handler passes on only what CleanSubPath returns.
	SubPath string `json:",omitempty"`
	DryRun  bool
}

// UndoObserver follows an undo. Both must be set; they are never called at once.
type UndoObserver struct {
	// Progress gets the counts of the scope that is being undone.
	Progress func(perms.Counts)
	// Restore gets each entry that a dry run would restore.
	Restore func(perms.Change)
}
