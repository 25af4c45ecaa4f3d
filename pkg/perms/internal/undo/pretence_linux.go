package undo

import "github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"

// maxRemembered bounds, for each worker, the memory of a dry run.
const maxRemembered = 3000

// pretences is what a dry run would have made of the inodes that it may meet again:
// in an older pass, or under another name. Each worker uses only its own part.
type pretences struct {
	severalPasses bool
	byWorker      [Workers]map[inodeOn]pretence
}

type pretence struct {
	condition
	knowsACL bool
}

// apply returns what an entry that is found as now would be by this time.
func (p *pretences) apply(st fd.Status, now condition, withACL bool) condition {
	pretended, ok := p.byWorker[workerFor(st.Number)][inodeOn{st.Device, st.Number}]
	if !ok {
		return now
	}
	if !pretended.knowsACL || !withACL {
		pretended.acl = now.acl
	}
	return pretended.condition
}

func (p *pretences) remember(st fd.Status, becomes condition, withACL bool) {
	if !p.severalPasses && !hasSeveralNames(st) {
		return
	}
	worker, inode := workerFor(st.Number), inodeOn{st.Device, st.Number}
	if p.byWorker[worker] == nil {
		p.byWorker[worker] = map[inodeOn]pretence{}
	}
	earlier, known := p.byWorker[worker][inode]
	if !withACL {
		becomes.acl = earlier.acl
	}
	if known || len(p.byWorker[worker]) < maxRemembered {
		p.byWorker[worker][inode] = pretence{becomes, withACL || earlier.knowsACL}
	}
}
