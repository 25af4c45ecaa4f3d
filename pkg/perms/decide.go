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
	r.target.topExport = top.Export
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
	cause, needed := r.causeToKeepGroup(s, d.want, wantsACL)
	if needed != noLookup {
		return d, needed
	}
	if cause == noCause {
		d.addACL = wantsACL && !s.DefaultACL
	} else {
		r.withholdGroup(s, &d, cause)
	}
	if d.left {
		return d, noLookup
	}
	if needed := r.decideOwner(s, &d); needed != noLookup {
		return d, needed
	}
	if needed := r.decideACLRemoval(s, &d); needed != noLookup {
		return d, needed
	}

	changes := d.want != s.Attrs || d.addACL || d.removeACL
	if d.withheld == CausePrivate && t.Owner.is(s.UID) { // It is just as its user needs it.
		d.withheld = noCause
	}
	if changes {
		return r.limitToExport(s, d)
	}
	givesOwner := t.Owner != nil && !d.limits.has(keepOwner)
	mayHoldWork := isDir && (t.RemoveACL || givesOwner)
	d.left = d.withheld != noCause && !mayHoldWork
	return d, noLookup
}

// decideOwner takes a new owner out of d, if that would do harm.
func (r *rules) decideOwner(s *subject, d *decision) lookup {
	if d.want.UID == s.UID {
		return noLookup
	}
	if s.kind != fs.ModeSymlink && s.lacks(lookupXattrs) {
		return lookupXattrs
	}
	harm := r.causeToKeepOwner(s)
	if harm == noCause {
		return noLookup
	}
	d.want.UID, d.withheld = s.UID, harm
	d.limits |= keepOwner
	if harm == CauseCapabilities { // A new group would drop them, and the next pass would then give the file away.
		d.want = s.Attrs
	}
	return noLookup
}

// decideACLRemoval has a directory lose a default ACL of a pass's making, under RemoveACL or if it is private.
func (r *rules) decideACLRemoval(s *subject, d *decision) lookup {
	unwanted := r.target.RemoveACL || d.limits.has(private)
	switch {
	case !s.kind.IsDir(), !unwanted:
		return noLookup
	case s.lacks(lookupXattrs):
		return lookupXattrs
	case s.DefaultACL && s.lacks(lookupOwnACL):
		return lookupOwnACL
	}
	d.removeACL = s.OwnACL != 0
	return noLookup
}

// limitToExport takes from a decision what an NFS server that squashes root would refuse.
func (r *rules) limitToExport(s *subject, d decision) (decision, lookup) {
	switch {
	case s.lacks(lookupExport):
		return d, lookupExport
	case s.Export.Refuses(r.target, s.UID):
		d = decision{want: s.Attrs, withheld: CauseSquashed, left: !s.kind.IsDir(), limits: d.limits}
	case s.Export == ExportSquashesRoot && d.want.UID != s.UID:
		d.want.UID, d.withheld = s.UID, CauseSquashed
	}
	return d, noLookup
}

// causeToKeepGroup returns the cause, if any, not to give s the group and its bits.
func (r *rules) causeToKeepGroup(s *subject, want Attrs, wantsACL bool) (Cause, lookup) {
	t, isDir := &r.target, s.kind.IsDir()
	safe := t.Rule == Safe
	if cause := t.causeToLeave(s.name, s.inode); cause != noCause {
		return cause, noLookup
	}
	xattrsMatter := wantsACL || (safe && s.kind != fs.ModeSymlink)
	if xattrsMatter && s.lacks(lookupXattrs) {
		return noCause, lookupXattrs
	}
	if !safe {
		return noCause, noLookup
	}
	if cause := s.harmedByXattrs(want != s.Attrs); cause != noCause {
		return cause, noLookup
	}
	if isDir && want.UID != 0 {
		if s.PrivateMarker {
			return CausePrivate, noLookup
		}
		// For a directory that is sure to stay as it is, a marker only decides whether
		// to enter it. The walk then finds out more cheaply: see mayHoldPrivateMarker.
		aclMayChange := wantsACL || s.DefaultACL
		markerMatters := want != s.Attrs || aclMayChange || t.Owner != nil
		if markerMatters && s.lacks(lookupMarker) {
			return noCause, lookupMarker
		}
	}
	// The causes that a pin overrules come last. So one is reported only where a pin would help.
	if s.limits.has(keepGroup) {
		return noCause, noLookup
	}
	in := s.inode
	if s.isNew {
		in.GID = t.Group
	}
	return t.causeToWithhold(in), noLookup
}

// withholdGroup limits d to what may be done to an entry that keeps its group for the given
// cause: a change of owner, or the removal of an ACL. If that is nothing, the entry is left.
func (r *rules) withholdGroup(s *subject, d *decision, cause Cause) {
	owner := r.target.Owner
	d.withheld = cause
	switch cause {
	case CausePrivate:
		d.limits |= keepGroup | private
		if !owner.is(d.want.UID) { // What root has put there is for that directory's user.
			d.limits |= keepOwner
		}
	case CauseClosed, CauseOtherGroup, CauseInUse, CauseHardLink:
		// A setgid directory may be another team's subPath, which only Owner.All takes.
		mayBeOtherTeams := s.kind.IsDir() && handsDownGroup(s.Attrs) && !s.limits.has(private)
		if !owner.is(d.want.UID) || (mayBeOtherTeams && !owner.All) {
			d.left = true
			return
		}
		d.limits |= keepGroup
	default:
		d.left = true
		return
	}
	d.want = r.target.wantWithin(s.inode, d.limits)
}

// causeToKeepOwner returns the cause, if any, not to give s to the Owner.
func (r *rules) causeToKeepOwner(s *subject) Cause {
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
