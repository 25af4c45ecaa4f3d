package perms

import "io/fs"

// limits is what a pass must not do to an entry, or to anything in a directory.
type limits uint8

const (
	// keepGroup keeps the mode too.
	keepGroup limits = 1 << iota
	keepOwner
	// private says that no default ACL of a pass's making belongs here.
	private
)

func (l limits) has(limit limits) bool { return l&limit != 0 }

// Traits is what the rules need to know of an entry beyond a stat.
type Traits struct {
	// ExtendedACL is set for an ACL that a mode cannot express, and InheritableACL
	// for NFSv4 entries that a directory hands down.
	ExtendedACL, InheritableACL bool
	Capabilities                bool
	// DefaultACL is set for any default ACL, and OwnACL is as in [Top].
	DefaultACL bool
	OwnACL     Mode
	// PrivateMarker is set for a directory that holds a name such as .ssh. See [CausePrivate].
	PrivateMarker bool
	Export        Export
}

// lookup is a part of Traits. Each costs calls to the storage, so the rules ask
// only for those that decide.
type lookup uint8

const (
	lookupXattrs lookup = 1 << iota
	lookupOwnACL
	lookupMarker
	lookupExport

	noLookup   lookup = 0
	allLookups        = lookupXattrs | lookupOwnACL | lookupMarker | lookupExport
)

// subject is an entry below the top, as far as it is known.
type subject struct {
	name string
	inode
	Traits
	known lookup
	// limits are those of the directory that it is in.
	limits limits
	// isNew says that it was created during the pass, and would have got the group but for the missing setgid.
	isNew bool
}

func (s *subject) lacks(l lookup) bool { return s.known&l == 0 }

// decision is what is to become of an entry.
type decision struct {
	want              Attrs
	addACL, removeACL bool
	// withheld is why it does not get all that the target gives, if so.
	withheld Cause
	// left says that it is neither changed nor entered.
	left bool
	// limits hold for the entry, and for all that is in it.
	limits limits
}

// rules decides on entries. It makes no call, and is safe for concurrent use.
type rules struct {
	target Target
	// limits hold for all below the top.
	limits limits
}

func (t Target) rules() rules {
	r := rules{target: t}
	if t.KeepGroup {
		r.target.ACL, r.limits = false, keepGroup
	}
	return r
}

// fitTo adds the limits that follow from the top.
func (r *rules) fitTo(top Top) {
	r.target.nobodyIsRoot = top.Export == ExportRootIsOwner
	if r.target.KeepGroup {
		r.target.Group = top.GID
	}
	switch {
	case top.privateToOwner(r.target) && r.target.Rule == Kubelet:
		r.limits |= keepGroup
	case top.privateToOwner(r.target):
		r.limits |= keepGroup | private
	case top.PrivateFor(r.target) && r.target.Rule == Safe:
		r.limits |= keepOwner
	}
}

// wantWithin returns what an entry becomes under the given limits, unless it is left.
func (t Target) wantWithin(in inode, l limits) Attrs {
	want := in.Attrs
	if !l.has(keepGroup) {
		want = t.want(in)
	}
	if !l.has(keepOwner) {
		want.UID = t.Owner.of(in.UID)
	}
	return want
}

// decide returns the decision on s, or else the lookup that it takes.
func (r *rules) decide(s *subject, wantsACL bool) (decision, lookup) {
	t, isDir := &r.target, s.kind.IsDir()
	d := decision{want: t.wantWithin(s.inode, s.limits), limits: s.limits}
	if d.want == s.Attrs && !isDir {
		return d, noLookup
	}
	wantsACL = wantsACL && isDir && !s.limits.has(keepGroup)
	cause, needed := r.leavesGroup(s, d.want, wantsACL)
	if needed != noLookup {
		return d, needed
	}
	if d.withheld = cause; cause != noCause && !r.narrow(s, &d) {
		d.left = true
		return d, noLookup
	}
	d.addACL = wantsACL && cause == noCause && !s.DefaultACL

	if d.want.UID != s.UID {
		if s.kind != fs.ModeSymlink && s.lacks(lookupXattrs) {
			return d, lookupXattrs
		}
		if harm := r.leavesOwner(s); harm != noCause {
			d.want.UID, d.withheld, d.limits = s.UID, harm, d.limits|keepOwner
			if harm == CauseCapabilities { // A new group would drop them, and the next look would then give it away.
				d.want = s.Attrs
			}
		}
	}
	if isDir && (t.RemoveACL || d.limits.has(private)) {
		switch {
		case s.lacks(lookupXattrs):
			return d, lookupXattrs
		case s.DefaultACL && s.lacks(lookupOwnACL):
			return d, lookupOwnACL
		}
		d.removeACL = s.OwnACL != 0
	}

	changes := d.want != s.Attrs || d.addACL || d.removeACL
	mayHoldWork := isDir && (t.RemoveACL || t.Owner != nil && !d.limits.has(keepOwner))
	d.left = d.withheld != noCause && !changes && !mayHoldWork
	if d.withheld == CausePrivate && t.Owner.is(s.UID) { // It is just as its user needs it.
		d.withheld, d.left = noCause, false
	}
	if changes {
		return r.unlessSquashed(s, d)
	}
	return d, noLookup
}

// unlessSquashed takes from a decision what the server would refuse.
func (r *rules) unlessSquashed(s *subject, d decision) (decision, lookup) {
	switch {
	case s.lacks(lookupExport):
		return d, lookupExport
	case s.Export.Refuses(r.target, s.UID):
		d.want, d.addACL, d.removeACL, d.withheld, d.left = s.Attrs, false, false, CauseSquashed, !s.kind.IsDir()
	case s.Export == ExportSquashesRoot && d.want.UID != s.UID:
		d.want.UID, d.withheld = s.UID, CauseSquashed
	}
	return d, noLookup
}

// leavesGroup returns the cause, if any, not to give s the group and its bits.
func (r *rules) leavesGroup(s *subject, want Attrs, wantsACL bool) (Cause, lookup) {
	t, isDir := &r.target, s.kind.IsDir()
	safe := t.Rule == Safe
	if cause := t.leaves(s.name, s.inode); cause != noCause {
		return cause, noLookup
	}
	if (wantsACL || safe && s.kind != fs.ModeSymlink) && s.lacks(lookupXattrs) {
		return noCause, lookupXattrs
	}
	if !safe {
		return noCause, noLookup
	}
	if cause := s.harmedByXattrs(want != s.Attrs); cause != noCause {
		return cause, noLookup
	}
	// Where nothing depends on it but the way down, see mayHoldPrivateMarker.
	if isDir && want.UID != 0 {
		if s.PrivateMarker {
			return CausePrivate, noLookup
		}
		if s.lacks(lookupMarker) && (want != s.Attrs || wantsACL || s.DefaultACL || t.Owner != nil) {
			return noCause, lookupMarker
		}
	}
	// These come last, so that a pin is never taken for the cure where it is none.
	if s.limits.has(keepGroup) {
		return noCause, noLookup
	}
	in := s.inode
	if s.isNew {
		in.GID = t.Group
	}
	return t.withholds(in), noLookup
}

// narrow limits d to what may be done to an entry that keeps its group for the
// cause d.withheld, and reports whether that can be anything.
func (r *rules) narrow(s *subject, d *decision) bool {
	owner, isDir := r.target.Owner, s.kind.IsDir()
	switch d.withheld {
	case CausePrivate:
		d.limits |= keepGroup | private
		if !owner.is(d.want.UID) { // What root has put there is for that directory's user.
			d.limits |= keepOwner
		}
	case CauseClosed, CauseOtherGroup, CauseInUse, CauseHardLink:
		if !owner.is(d.want.UID) {
			return false
		}
		// It may be another team's subPath.
		if isDir && s.handsDownGroup() && !owner.All && !s.limits.has(private) {
			return false
		}
		d.limits |= keepGroup
	default:
		return false
	}
	d.want = r.target.wantWithin(s.inode, d.limits)
	return true
}

// leavesOwner returns the cause, if any, not to give s to the Owner.
func (r *rules) leavesOwner(s *subject) Cause {
	if cause := r.target.harmedByOwner(s.inode); cause != noCause {
		return cause
	}
	if cause := s.harmedByXattrs(true); cause == CauseCapabilities || r.target.Rule == Safe {
		return cause
	}
	return noCause
}

// harmedByXattrs returns the cause to leave s that its extended attributes show.
func (s *subject) harmedByXattrs(changes bool) Cause {
	switch {
	case s.Capabilities && !s.kind.IsDir():
		return CauseCapabilities
	case s.ExtendedACL, s.InheritableACL && changes:
		return CauseACL
	}
	return noCause
}
