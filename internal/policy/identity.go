package policy

import (
	"fmt"
	"slices"
	"strings"
)

// This file is for storage on which no chown decides who owns a file: an EFS access point, SMB, and object stores.

// hasOneIdentity reports whether all pods reach the storage with the mount's credentials.
func (r Request) hasOneIdentity() bool {
	isSMB := slices.Contains([]string{"cifs", "smb3"}, r.FileSystem)
	return isSMB || r.traits().oneIdentity && !strings.EqualFold(r.Volume.Attributes["protocol"], "nfs")
}

// OwnerSetting returns the setting that makes the pod's user the owner on such storage. No pass can.
func (r Request) OwnerSetting() (Remedy, bool) {
	user, group := "USER", "GROUP"
	if id := r.runAsUser(); id != nil {
		user = fmt.Sprint(*id)
	}
	if id := r.ownGroup(); id != nil {
		group = fmt.Sprint(*id)
	}
	remedy := Remedy{Kind: OnServer, For: Admin}
	switch {
	case r.forcesIdentity():
		remedy.Action = fmt.Sprintf("As an admin, set the StorageClass's parameters uid: %q and gid: %q, and move the data to a new claim", user, group)
		remedy.Effect = "An access point's user cannot be changed, and owns all that any pod creates."
	case r.hasOneIdentity():
		remedy.Action = fmt.Sprintf("As an admin, add uid=%s to the mountOptions of %s, and recreate its pods", user, r.volumeObject())
		remedy.Effect = "This storage takes owners and modes from its mount options."
	}
	return remedy, remedy.Action != ""
}

// forcesIdentity reports whether the server replaces every caller's identity, so
// that owners and modes do not tell what a pod can do.
func (r Request) forcesIdentity() bool {
	if r.accessPoint() == "" {
		return false
	}
	// An access point that was made by hand need not have an identity. Only its admin knows.
	return !r.Volume.Static || !r.isTakenOver()
}

// modesDecide reports whether a pod's own IDs and an entry's mode settle its
// access, as far as the API shows.
func (r Request) modesDecide() bool {
	overridesIdentity := func(option string) bool { return option == "noperm" || strings.HasPrefix(option, "sec=krb5") }
	return !r.hasOneIdentity() && !r.forcesIdentity() && !slices.ContainsFunc(splitMountOptions(r.Volume), overridesIdentity)
}
