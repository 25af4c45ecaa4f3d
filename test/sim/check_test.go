//go:build linux

package sim

import (
	"context"
	"io/fs"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// isCure reports whether it is the pass that follows a check.
func (o *operation) isCure() bool { return o.kind == executor.Check }

// beyondCheck reports whether an entry lies deeper than a check reads.
func (v *volume) beyondCheck(e *entry) bool { return v.large && e.parent.path == "deep" }

func (o *operation) isLeft(e *entry, options perms.Options) bool {
	isLeftByOption := e.isDir() && options.Leave != nil && options.Leave(o.top().pathTo(e))
	return o.leaves(e) || isLeftByOption
}

// AccessAs is the server's own answer.
func (o *operation) AccessAs(ctx context.Context, id perms.Identity) (perms.Mode, error) {
	o.world.Lock()
	defer o.world.Unlock()
	o.process.node.questions++
	o.process.node.asking++
	o.process.node.mostAsking = max(o.process.node.mostAsking, o.process.node.asking)
	defer func() { o.process.node.asking-- }()
	if err := o.stat(ctx); err != nil {
		return 0, err
	}
	return o.volume().grants(o.top().Attrs, *id.UID, append([]uint32{id.GID}, id.Groups...)), nil
}

// grants returns the three bits that the server gives a user other than root. The first group is the primary one.
func (v *volume) grants(a perms.Attrs, user uint32, groups []uint32) perms.Mode {
	if v.managesGIDs {
		groups = groups[:1]
	}
	switch {
	case user == a.UID:
		return a.Mode >> 6 & 0o7
	case slices.Contains(groups, a.GID):
		return a.Mode >> 3 & 0o7
	default:
		return a.Mode & 0o7
	}
}

func (o *operation) Check(ctx context.Context, target perms.Target, options perms.CheckOptions) (found perms.Findings, err error) {
	w, n := o.world, o.process.node
	w.Lock()
	defer w.Unlock()
	o.target, n.checked[o.top()] = target, o.created
	n.checks++
	w.checks = append(w.checks, o)
	for queue := o.top().list(); len(queue) > 0; queue = queue[1:] {
		e := queue[0]
		if found.Read == options.Size || o.volume().beyondCheck(e) {
			return found, nil
		}
		if err := o.stat(ctx); err != nil {
			return found, err
		}
		found.Read++
		finding := perms.Finding{Path: o.top().pathTo(e), Attrs: e.Attrs, Want: e.Attrs}
		if e.isDir() {
			finding.Type = fs.ModeDir
		}
		if !o.isLeft(e, options.Options) {
			finding.Want, queue = o.want(e), append(queue, e.list()...)
		}
		if options.Matters(finding.Type, e.Attrs) {
			found.Entries = append(found.Entries, finding)
			o.noteFinding(e, finding)
			w.unlocked(func() { options.OnFinding(finding) })
		} else if e.parent == o.top() {
			found.OthersInTop++
		}
		w.unlocked(func() { options.OnRead(found.Read) })
	}
	found.Complete = true
	return found, nil
}

func (o *operation) noteFinding(e *entry, finding perms.Finding) {
	o.hasFindings = o.hasFindings || finding.Want != finding.Attrs
	for _, p := range o.world.pods {
		isForPod := p.host == o.process.node && p.top == o.top() && p.mounted.Before(o.created)
		if !isForPod || !p.found[e].IsZero() {
			continue
		}
		if p.found == nil {
			p.found = map[*entry]time.Time{}
		}
		p.found[e] = time.Now()
	}
}

func (o *operation) FixEntries(ctx context.Context, target perms.Target, paths []string, options perms.Options) (perms.Result, error) {
	o.beforeChange = options.BeforeChange
	return o.pass(ctx, executor.Check, target, func(top *entry) error {
		lacksACL := target.ACL && o.volume().rejectsACLs
		if lacksACL || !finishedFor(top.Attrs, target.Group) && !o.found.KeepsMode(target) {
			return perms.ErrTopChanged
		}
		o.world.checkCure(o)
		var last *entry
		for _, path := range paths {
			e := top.find(path)
			if last.holds(e) || o.isBarred(e.parent, options) {
				continue
			}
			last, o.reached = e, nil
			if err := o.walkEntry(ctx, e, options); err != nil {
				return err
			}
		}
		return nil
	})
}

// isBarred reports whether a pass would not get into a directory.
func (o *operation) isBarred(dir *entry, options perms.Options) bool {
	return dir != o.top() && (o.isLeft(dir, options) || o.isBarred(dir.parent, options))
}
