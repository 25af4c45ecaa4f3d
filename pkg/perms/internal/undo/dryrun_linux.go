package undo

import "github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"

// maxRemembered bounds, for each worker, the memory of a dry run.
const maxRemembered = 3000

// dryRun remembers what a real undo would have made of the inodes that it may meet again, in
// an older pass or under another name. Without it, an entry that two passes changed would
// count as changed since the older one. Each worker uses only its own map, so none is locked.
type dryRun struct {
	severalPasses bool
	byWorker      [Workers]map[inodeKey]simulated
}

// simulated is the state that an inode would have.
type simulated struct {
	state
	// knowsACL is false if no change so far has touched the ACL, which was then not read.
	knowsACL bool
}

// stateOf returns the state that an entry, which is found as now, would have by this time.
func (d *dryRun) stateOf(st fd.Status, now state, withACL bool) state {
	known, ok := d.byWorker[workerFor(st.Number)][keyOf(st)]
	if !ok {
		return now
	}
	if !known.knowsACL || !withACL {
		known.acl = now.acl
	}
	return known.state
}

func (d *dryRun) remember(st fd.Status, becomes state, withACL bool) {
	if !d.severalPasses && !hasSeveralNames(st) {
		return
	}
	worker := workerFor(st.Number)
	if d.byWorker[worker] == nil {
		d.byWorker[worker] = map[inodeKey]simulated{}
	}
	inodes := d.byWorker[worker]
	earlier, known := inodes[keyOf(st)]
	if !withACL {
		becomes.acl = earlier.acl
	}
	if known || len(inodes) < maxRemembered {
		inodes[keyOf(st)] = simulated{becomes, withACL || earlier.knowsACL}
	}
}
