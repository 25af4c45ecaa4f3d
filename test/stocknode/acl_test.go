//go:build linux && e2e

package stocknode

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// withMaskedACL makes a volume whose "ledger" names the user 2000, whom the mask lets only read.
func withMaskedACL(c *harness.Cluster, store harness.Store) *harness.Volume {
	data := c.Volume(harness.VolumeSpec{Store: store, EditPV: consent, Tree: []string{"/ 0755 0:0", "plain 0644 0:0", "ledger 0644 0:0"}})
	data.Shell("setfacl -m u:2000:rw,m::r ledger")
	return data
}

func runAsNamedUser(c *harness.Cluster, v *harness.Volume) *harness.Pod {
	return c.Run(harness.PodSpec{User: 2000, Mounts: []harness.Mount{v.At("/data")}, Script: "cat /data/ledger"})
}

func TestNamedACLIsLeft(t *testing.T) {
	harness.Long(t)
	onEach(t, []harness.Store{harness.NFS3, harness.NFS42, harness.KernelCephFS}, func(t *testing.T, c *harness.Cluster, store harness.Store) {
		data := withMaskedACL(c, store)

		pod := runOn(c, data, "")

		data.AwaitTree("/ 2775 0:100", "plain 0664 0:100", "ledger 0644 0:0")
		wantAllowed(t, pod, "echo more >>/data/plain")
		wantDenied(t, runAsNamedUser(c, data), "echo more >>/data/ledger")
	})
}

// A limit that docs/reference/drivers.md states: Ganesha's VFS backend shows the client no ACL.
func TestACLThatGaneshaHidesHasItsMaskRaised(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.New(t)
	data := withMaskedACL(c, harness.Ganesha)
	original := data.Shell("getfacl -n ledger")

	pod := runOn(c, data, "")

	pod.AwaitEvent("Fixed")
	if acl := data.Shell("getfacl -n ledger"); !strings.Contains(acl, "user:2000:rw-\n") || !strings.Contains(acl, "mask::rw-\n") {
		t.Errorf("the limit no longer holds, so correct the docs; the ACL is:\n%s", acl)
	}
	_, err := undo(c, pod, data)
	c.Must(err)
	if acl := data.Shell("getfacl -n ledger"); acl != original {
		t.Errorf("after undo, the ACL is:\n%s\nwant:\n%s", acl, original)
	}
}

func TestInheritedGroupEntryOnNFS4NeedsNoWarning(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.New(t)
	spec := harness.VolumeSpec{Store: harness.NFS42, EditPV: consent, Tree: []string{"/ 2770 0:100"}} // As a pass leaves it.
	volumes := c.Volumes(spec, spec)
	inheriting, plain := volumes[0], volumes[1]
	// The server shows this as inheritable OWNER@, GROUP@ and EVERYONE@ entries.
	inheriting.Shell("setfacl -d -m u::rwx,g::rwx,o::- .")
	inheriting.AnnotatePV(policy.AnnotationACL, "true")
	plain.AnnotatePV(policy.AnnotationACL, "true")

	ann := c.Run(harness.PodSpec{User: 1001, FSGroup: 100, Mounts: []harness.Mount{inheriting.At("/inheriting"), plain.At("/plain")}})
	ann.AwaitState(inheriting, policy.UpToDate)
	c.AwaitEvent("for the volume without the entry", func() harness.Events { return ann.Events().Warnings().About(plain) })
	wantAllowed(t, ann, "umask 022; touch /inheriting/draft /plain/draft")

	bob := c.Run(harness.PodSpec{User: 1002, FSGroup: 100, ChangePolicy: corev1.FSGroupChangeOnRootMismatch, Mounts: []harness.Mount{inheriting.At("/inheriting"), plain.At("/plain")}})
	wantAllowed(t, bob, "echo edit >>/inheriting/draft")
	wantDenied(t, bob, "echo edit >>/plain/draft")
	if warnings := c.Events().Warnings().About(inheriting); len(warnings) > 0 {
		t.Errorf("new files are writable, yet: %s", warnings)
	}
}
