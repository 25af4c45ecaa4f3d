//go:build linux

package harness

import (
	"cmp"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Guest is the node on a stock kernel in QEMU, which MainWithGuest adds. Its
// processes and its /var/lib are out of the test's sight: use Node.Exec.
const (
	Guest   = "guest"
	guestIP = "10.200.0.100"
)

// The stores that only the Guest can mount. Their pods land there.
const (
	// KernelCephFS is CephFS, for the kernel's client. A pod that names another node gets ceph-fuse.
	KernelCephFS Store = "kernel-cephfs"

	// These volumes are of kubelet's in-tree NFS type unless their Driver is FileDriver, and static unless Provision makes them.
	NFS3    Store = "nfs3"    // the kernel's server
	NFS42   Store = "nfs42"   // the kernel's server
	Ganesha Store = "ganesha" // NFS 4.1, with numeric owners
	// GaneshaOtherDomain sends owners as names, in an NFSv4 ID domain that is not the client's.
	GaneshaOtherDomain Store = "ganesha-other-domain"
)

// Export is one of those that each NFS store has.
type Export string

// The exports, by what they make of a client's IDs.
const (
	Trusting            Export = "trusting"
	RootSquash          Export = "squashing"
	AllSquash           Export = "mapping"
	AllSquashToGroup100 Export = "mapping-to-100"
)

// UserThatTheServerKnows has no supplementary group on the kernel's server, which runs with manage-gids.
const UserThatTheServerKnows = 1500

// nfsServer is one of those in test/guest/nfs.sh.
type nfsServer struct {
	daemon  Daemon // none for the kernel's
	dir     string // where the guest keeps its exports
	prefix  string // what the client calls dir
	options []string
}

func (s Store) nfsServer() (server nfsServer, ok bool) {
	server, ok = map[Store]nfsServer{
		NFS3:               {dir: "/export", prefix: "/export", options: []string{"nfsvers=3"}},
		NFS42:              {dir: "/export", prefix: "/", options: []string{"nfsvers=4.2"}},
		Ganesha:            {daemon: "ganesha", dir: "/ganesha", prefix: "/", options: []string{"nfsvers=4.1", "port=3049"}},
		GaneshaOtherDomain: {daemon: "ganesha-named", dir: "/ganesha-named", prefix: "/", options: []string{"nfsvers=4.1", "port=3050"}},
	}[s]
	return server, ok
}

// guestVolume creates a volume on one of the Guest's stores, and does not wait for it.
func (c *Cluster) guestVolume(spec VolumeSpec) *Volume {
	c.t.Helper()
	if !c.hasGuest() {
		c.t.Fatalf("the store %s needs a package whose TestMain calls MainWithGuest", spec.Store)
	}
	if _, isNFS := spec.Store.nfsServer(); !isNFS {
		spec.Store = CephFS
		return &Volume{Claim: c.createClaim(spec), node: Guest, c: c}
	}

	spec.Name = cmp.Or(spec.Name, c.newName("claim"))
	spec, files := c.exportInGuest(spec, c.Namespace+"-"+spec.Name)
	return &Volume{Claim: c.createClaim(spec), node: Guest, inGuest: files, c: c}
}

// exportInGuest makes a directory on the spec's NFS store, and returns the spec of a PV for it.
func (c *Cluster) exportInGuest(spec VolumeSpec, directory string) (VolumeSpec, *guestFiles) {
	c.t.Helper()
	server, _ := spec.Store.nfsServer()
	name := path.Join(string(cmp.Or(spec.Export, Trusting)), directory)
	files := guestFiles{c.Node(Guest), path.Join(server.dir, name)}
	_, err := files.node.Exec("mkdir -m 750 " + quote(files.dir))
	c.Must(err)

	edit, source := spec.EditPV, &corev1.NFSVolumeSource{Server: "127.0.0.1", Path: path.Join(server.prefix, name)}
	spec.Store, spec.EditPV = Local, func(pv *corev1.PersistentVolume) {
		if spec.Driver == FileDriver {
			c.mountInGuest(source, server.options, path.Join(c.volumesDir(), pv.Spec.CSI.VolumeHandle))
		} else {
			pv.Spec.PersistentVolumeSource, pv.Spec.MountOptions = corev1.PersistentVolumeSource{NFS: source}, server.options
		}
		if edit != nil {
			edit(pv)
		}
	}
	return spec, &files
}

// mountInGuest puts an export where the CSI driver takes a volume's directory from.
func (c *Cluster) mountInGuest(source *corev1.NFSVolumeSource, options []string, dir string) {
	c.t.Helper()
	_, err := c.Node(Guest).Exec("mount -t nfs -o " + strings.Join(options, ",") + " " + quote(source.Server+":"+source.Path) + " " + quote(dir))
	c.Must(err)
	c.cleanup(func() {
		_, err := c.Node(Guest).Exec("umount " + quote(dir))
		c.Must(err)
	})
}

func (s Store) needsGuest() bool {
	_, isNFS := s.nfsServer()
	return isNFS || s == KernelCephFS
}

// StopNFSServer takes down the server behind a store, until start or the end of
// the test. NFS3 and NFS42 have the same one.
func (c *Cluster) StopNFSServer(store Store) (start func()) {
	c.t.Helper()
	server, ok := store.nfsServer()
	if !ok {
		c.t.Fatalf("the store %s has no NFS server", store)
	}
	if server.daemon != "" {
		return c.disturb("stop", "start", []string{Guest, string(server.daemon)}, func() {})
	}
	_, err := c.Node(Guest).Exec("rpc.nfsd 0")
	c.Must(err)
	return c.hold(func() {
		_, err := c.Node(Guest).Exec(". " + quote(path.Join(c.Checkout, "test/guest/nfs.sh")) + "; start_nfsd_threads")
		c.Must(err)
	})
}

// quote makes one word of text, for a shell.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
