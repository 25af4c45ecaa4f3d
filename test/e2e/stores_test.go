//go:build linux && e2e && stores

package e2e

import (
	"encoding/binary"
	"math"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// The servers and their FUSE clients are real here. The test driver binds their mounts into pods.

func serve(c *harness.Cluster, store string) {
	_, err := c.Paste("'" + filepath.Join(c.Checkout, "test", "stores", "serve.sh") + "' " + store)
	c.Must(err)
}

func TestOnRealSeaweedFSASecondGroupTakesNothing(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	serve(c, "seaweedfs")
	driver := c.AddDriver(harness.DriverSpec{Name: "seaweedfs-csi-driver"})
	through := func(mount string) *harness.Volume {
		return c.Provision(harness.VolumeSpec{Driver: driver, EditPV: func(pv *corev1.PersistentVolume) {
			pv.Spec.CSI.VolumeHandle = mount
			harness.WithHandle("team")(pv)
		}})
	}
	first, second := through("seaweedfs-1"), through("seaweedfs-2")
	first.Seed("notes 0644 0:0")

	member := c.Run(harness.PodSpec{Node: "node1", FSGroup: 100, Mounts: []harness.Mount{first.At("/data")}, Script: "touch /data/new"})
	left := member.AwaitState(first, policy.LeftToDriver)
	first.WantTree("/ 0777 0:0", "new 0644 1000:1000", "notes 0644 0:0")

	_, err := c.Paste(commandOfEvent(t, corev1.Event{Message: left.Remedy}))
	c.Must(err)
	member.AwaitState(first, policy.UpToDate)
	second.AwaitStat("notes", "0664 0:100")
	if top := second.Stat("/"); top != "0777 0:0" {
		t.Errorf("another mount shows the root as %s: SeaweedFS may no longer need its place in the table of drivers", top)
	}

	stranger := c.Run(harness.PodSpec{Node: "node2", User: 2000, FSGroup: 200, Mounts: []harness.Mount{second.At("/data")}})
	stranger.AwaitState(second, policy.LeftToDriver)
	second.AwaitStat("notes", "0664 0:100")

	// The stated limit: its client heeds a process's primary group alone.
	if _, err := member.Exec("echo more >>/data/notes"); err == nil {
		t.Error("SeaweedFS now heeds a supplementary group, which the manual denies")
	}
	c.Run(harness.PodSpec{User: 100, FSGroup: 100, Mounts: []harness.Mount{first.At("/data")}, Script: "echo more >>/data/notes"})
}

func TestOnRealGlusterFS(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	serve(c, "glusterfs")
	const reader = 2000
	tree := []string{"/ 0755 0:0", "notes 0644 0:0", "home 0700 7:7", "home/key 0600 7:7", "named 0600 0:0"}
	// Both mounts show one volume, but only one shows its ACLs.
	withACLs := func(v *harness.Volume, name string) string {
		return filepath.Join(c.State, "volumes", "glusterfs-acl", v.PV, name)
	}
	fix := func(store harness.Store) (*harness.Volume, *harness.Pod) {
		v := c.Volume(harness.VolumeSpec{Store: store, Tree: tree})
		c.Must(unix.Setxattr(withACLs(v, "named"), "system.posix_acl_access", readOnlyByItsMask(reader), 0))
		v.AwaitStat("named", "0644 0:0")
		pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{v.At("/data")}})
		pod.AwaitEvent("Fixed")
		_, err := pod.Exec("echo more >>/data/notes && mkdir /data/new && rmdir /data/new && ! cat /data/home/key")
		c.Must(err)
		return v, pod
	}

	seeing, pod := fix("glusterfs-acl")
	seeing.WantTree("/ 2775 0:100", "notes 0664 0:100", "home 0700 7:7", "home/key 0600 7:7", "named 0644 0:0")
	_, err := c.Paste(commandOfEvent(t, pod.AwaitEvent("Fixed")))
	c.Must(err)
	seeing.WantTree("/ 0755 0:0", "notes 0644 0:0", "home 0700 7:7", "home/key 0600 7:7", "named 0644 0:0")

	// A mount without the option acl lists the ACL, and will not show it.
	blind, _ := fix("glusterfs")
	acl := make([]byte, 64)
	size, err := unix.Getxattr(withACLs(blind, "named"), "system.posix_acl_access", acl)
	c.Must(err)
	if got := blind.Stat("named"); got != "0644 0:0" || string(acl[:size]) != string(readOnlyByItsMask(reader)) {
		t.Errorf("the file is %s, with the ACL %x", got, acl[:size])
	}
}

func readOnlyByItsMask(user uint32) []byte { return namedUserACL(user, 0o4) }

// namedUserACL is u::rw,u:USER:rw,g::-,m::MASK,o::r as the kernel stores it.
func namedUserACL(user uint32, mask uint16) []byte {
	const version, noID = 2, math.MaxUint32
	type entry struct {
		Tag, Bits uint16
		ID        uint32
	}
	entries := []entry{{0x01, 0o6, noID}, {0x02, 0o6, user}, {0x04, 0, noID}, {0x10, mask, noID}, {0x20, 0o4, noID}}
	acl, _ := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, entries) // Its size is fixed.
	return acl
}
