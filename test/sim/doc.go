// Package sim runs several real agents against a model of a cluster, in the
// virtual time of testing/synctest. It has only tests, and they need no root.
//
// A history is a few volumes and a list of steps: pods come and go, people change
// annotations and files, and parts fail for a while. Each change that an agent
// makes is checked as it happens. After the last step the faults end, and all that
// is due must get done.
//
//	world_test.go        the clock, the lock and the trace
//	node_test.go         kubelet's mounts, and the agent's process
//	pod_test.go          a pod's life, and what its containers do
//	runtime_test.go      the container runtime with its gate, and kubelet's retries
//	volume_test.go       a claim, its PersistentVolume and its server
//	record_test.go       the VolumeOwnerships of a claim's scopes
//	tree_test.go         files, with owners and modes
//	storage_test.go      the calls that an agent makes to those: probes, and what all operations share
//	check_test.go        what pkg/perms does in a check, and in its cure
//	pass_test.go         what pkg/perms does in a pass, call by call
//	undo_test.go         `nodeagent undo`, and what pkg/perms does in one
//	repairs_test.go      what internal/maintain does with a pod's writes
//	mandate_test.go      what the manual allows, written apart from internal/policy
//	expected_test.go     the model's own account of what is due, held or closed
//	invariants_test.go   the promises
//	staying_test.go      the promises about owners, repairs, drift, denials and the plugin's pods
//	undone_test.go       the promises about journals and undos
//	started_test.go      the promises about starts, cures and the gate
//	access_test.go       the promises about what pods can use, failed pods and kubelet's group
//	steps_test.go        what can happen in a history
//	random_test.go       random histories, which rapid shrinks if they fail
//	scenarios_test.go    scripted histories
//	safe_test.go         scripted histories of closed tops, other groups and pods that run as root
//	maintain_test.go     scripted histories of volumes that stay in use, and of owners
//	due_test.go          scripted histories of when a pass is due, and of the pauses
//	norecord_test.go     scripted histories in which a record cannot be read
//	scale_test.go        scripted histories of many subPaths, and what they cost the API
//	events_test.go       scripted histories of how often an Event is sent
//	undoing_test.go      scripted histories of undos
//	starting_test.go     scripted histories of checks at a start, and of held containers
//	denied_test.go       scripted histories of pods that are denied, and of volumes that kubelet walks
//	failed_test.go       scripted histories of pods that fail for it
//	interrupted_test.go  scripted histories, each cut short at every moment in turn
//
// To add a kind of step, write it in steps_test.go and draw it in random_test.go.
// To add a promise, write it in invariants_test.go, and see it fail with the
// agent broken on purpose.
//
// A seed fixes the histories, but not the agents' jitter or the order of
// goroutines within one instant. A failure may take several runs to show again.
package sim
