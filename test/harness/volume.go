//go:build linux

package harness

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

// Store is where a volume's files are kept.
type Store string

// The stores that every node can mount.
const (
	Local  Store = "local"  // a directory on the machine's disk
	CephFS Store = "cephfs" // each node has its own client, and the test another
)

// VolumeSpec describes a claim and its PV. The zero value is an empty,
// dynamically provisioned ReadWriteMany volume, "/ 0750 0:0".
type VolumeSpec struct {
	Name        string                              // of the claim
	Tree        []string                            // see Volume.Seed
	Store       Store                               // Local
	FaultFS     *faultfs.FS                         // instead of Store: the root of one that Cluster.FaultFS made
	Driver      string                              // DefaultDriver
	Modes       []corev1.PersistentVolumeAccessMode // ReadWriteMany
	FSType      string
	Annotations map[string]string // on the claim
	Habits      Habits
	Export      Export // on an NFS store; Trusting

	Static bool                           // the PV is written by hand
	NFS    bool                           // static, and of kubelet's in-tree NFS type
	EditPV func(*corev1.PersistentVolume) // static, and edited before it is created
}

// Volume is a bound claim.
type Volume struct {
	Claim, PV string
	Handle    string // the CSI volume handle
	Dir       string // its files; on a FaultFS, without the faults; none on an NFS store

	node    string // where its pods land, if not on node1
	inGuest *guestFiles
	c       *Cluster
}

// Volume creates a claim, waits until it is bound, and seeds it.
func (c *Cluster) Volume(spec VolumeSpec) *Volume {
	c.t.Helper()
	return c.Volumes(spec)[0]
}

// Volumes is quicker than one call of Volume for each.
func (c *Cluster) Volumes(specs ...VolumeSpec) []*Volume {
	c.t.Helper()
	volumes := make([]*Volume, len(specs))
	for i, spec := range specs {
		if spec.Store.needsGuest() {
			volumes[i] = c.guestVolume(spec)
		} else {
			volumes[i] = &Volume{Claim: c.createClaim(spec), c: c}
		}
	}
	for i, v := range volumes {
		v.prepare(specs[i])
	}
	return volumes
}

func (v *Volume) prepare(spec VolumeSpec) {
	v.c.t.Helper()
	v.awaitBound(spec.Store)
	if spec.FaultFS != nil {
		v.Dir = spec.FaultFS.Backing
	}
	v.Seed(spec.Tree...)
}

// Claim waits for a claim that something else creates, such as a generic ephemeral volume.
func (c *Cluster) Claim(name string) *Volume {
	c.t.Helper()
	v := &Volume{Claim: name, c: c}
	v.awaitBound(Local)
	return v
}

func (spec VolumeSpec) withDefaults() VolumeSpec {
	spec.Store, spec.Driver = cmp.Or(spec.Store, Local), cmp.Or(spec.Driver, DefaultDriver)
	if spec.Modes == nil {
		spec.Modes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	}
	return spec
}

func (c *Cluster) newClaim(spec VolumeSpec) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(spec.Name, c.newName("claim")), Annotations: spec.Annotations},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: spec.Modes,
			Resources:   corev1.VolumeResourceRequirements{Requests: oneGi()},
		},
	}
}

func (c *Cluster) createClaim(spec VolumeSpec) string {
	c.t.Helper()
	spec = spec.withDefaults()
	claim := c.newClaim(spec)
	if spec.Static || spec.NFS || spec.EditPV != nil {
		claim.Spec.VolumeName, claim.Spec.StorageClassName = c.createPV(claim.Name, spec), new("")
	} else {
		claim.Spec.StorageClassName = new(c.createClass(spec))
	}
	_, err := c.Client.CoreV1().PersistentVolumeClaims(c.Namespace).Create(c.ctx(), claim, metav1.CreateOptions{})
	c.Must(err)
	return claim.Name
}

func oneGi() corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
}

func (c *Cluster) volumesDir() string { return filepath.Join(c.State, "volumes") }

func (c *Cluster) handleOf(dir string) string { return strings.TrimPrefix(dir, c.volumesDir()+"/") }

// createClass makes one class for each kind of volume, and leaves it for other tests.
func (c *Cluster) createClass(spec VolumeSpec) string {
	c.t.Helper()
	class := &storagev1.StorageClass{
		Provisioner: spec.Driver,
		Parameters:  spec.Habits.addTo(map[string]string{"store": string(spec.Store), "csi.storage.k8s.io/fstype": spec.FSType}),
	}
	if spec.FaultFS != nil {
		class.Parameters["directory"] = c.handleOf(spec.FaultFS.Dir)
	}
	digest := sha256.Sum256([]byte(class.String()))
	class.Name = fmt.Sprintf("class-%x", digest[:6])
	if _, err := c.Client.StorageV1().StorageClasses().Create(c.ctx(), class, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		c.Must(err)
	}
	return class.Name
}

func (c *Cluster) createPV(claim string, spec VolumeSpec) string {
	c.t.Helper()
	name := c.Namespace + "-" + claim
	dir := filepath.Join(c.volumesDir(), string(spec.Store), name)
	if spec.FaultFS != nil {
		dir = spec.FaultFS.Dir
	} else {
		c.Must(errors.Join(os.Mkdir(dir, 0o750), os.Chmod(dir, 0o750)))
	}
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}},
		Spec:       corev1.PersistentVolumeSpec{AccessModes: spec.Modes, Capacity: oneGi()},
	}
	if spec.NFS {
		pv.Spec.NFS = &corev1.NFSVolumeSource{Server: "nfs.example", Path: "/" + c.handleOf(dir)}
	} else {
		pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: spec.Driver, VolumeHandle: c.handleOf(dir), FSType: spec.FSType}
		pv.Spec.CSI.VolumeAttributes = spec.Habits.addTo(map[string]string{})
	}
	if spec.EditPV != nil {
		spec.EditPV(pv)
	}
	_, err := c.Client.CoreV1().PersistentVolumes().Create(c.ctx(), pv, metav1.CreateOptions{})
	c.Must(err)
	c.cleanup(func() {
		c.DeletePods()
		if err := c.Client.CoreV1().PersistentVolumes().Delete(c.ctx(), pv.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			c.Must(err)
		}
	})
	return pv.Name
}

// awaitBound takes the volume's directory from the PV. One of another in-tree
// type is taken to be where createPV put it.
func (v *Volume) awaitBound(store Store) {
	c := v.c
	c.t.Helper()
	c.Eventually("claim "+v.Claim+" to be bound", func() error {
		claim, err := c.Client.CoreV1().PersistentVolumeClaims(c.Namespace).Get(c.ctx(), v.Claim, metav1.GetOptions{})
		if err != nil {
			return err
		}
		v.PV = claim.Spec.VolumeName
		return Unless(claim.Status.Phase == corev1.ClaimBound, "it is %s", claim.Status.Phase)
	})
	pv, err := c.Client.CoreV1().PersistentVolumes().Get(c.ctx(), v.PV, metav1.GetOptions{})
	c.Must(err)
	switch {
	case pv.Spec.CSI != nil:
		v.Handle, v.Dir = pv.Spec.CSI.VolumeHandle, filepath.Join(c.volumesDir(), directoryOf(pv.Spec.CSI))
		return
	case pv.Spec.NFS != nil:
		v.Handle = strings.TrimPrefix(pv.Spec.NFS.Path, "/")
	default:
		v.Handle = filepath.Join(string(cmp.Or(store, Local)), pv.Name)
	}
	if v.inGuest == nil {
		v.Dir = filepath.Join(c.volumesDir(), v.Handle)
	}
}

// FaultFS mounts a file system with faults that every node sees, "/ 0750 0:0".
// When the test ends it is resumed, the test's pods are deleted, and it is closed.
func (c *Cluster) FaultFS() *faultfs.FS {
	c.t.Helper()
	return c.FaultFSWith(faultfs.Options{})
}

// FaultFSWith is FaultFS with options, whose directories it chooses itself.
func (c *Cluster) FaultFSWith(options faultfs.Options) *faultfs.FS {
	c.t.Helper()
	backing, dir := c.t.TempDir(), filepath.Join(c.volumesDir(), c.Namespace+"-"+c.newName("faultfs"))
	c.Must(errors.Join(os.Chmod(backing, 0o750), os.Mkdir(dir, 0o750)))
	options.Backing, options.Dir = backing, dir
	fs, err := faultfs.Mount(c.ctx(), options)
	c.Must(err)
	c.faulty = append(c.faulty, fs)
	c.cleanup(func() {
		defer func() { _ = fs.Close() }() // The test may have closed it.
		c.DeletePods()
	})
	return fs
}

// CephFSWithoutACLs returns a store that shows the volumes of CephFS through a ceph-fuse
// with its default settings, as Ceph CSI runs it: no client_acl_type. All nodes share that one client.
func (c *Cluster) CephFSWithoutACLs() Store {
	c.t.Helper()
	store := c.Namespace + "-" + c.newName("cephfs")
	dir := filepath.Join(c.volumesDir(), store)
	c.Must(os.Mkdir(dir, 0o755))
	_, err := run(c.ctx(), "", "ceph-fuse", "--client_acl_type", "", dir)
	c.Must(err)
	c.cleanup(func() {
		c.DeletePods()
		_, err := run(c.ctx(), "", "umount", "--lazy", dir) // The client ends once the last node has unstaged its volumes.
		c.Must(err)
	})
	return Store(store)
}

// AnnotateClaim sets an annotation on the claim; an empty value removes it.
func (v *Volume) AnnotateClaim(key, value string) {
	v.c.t.Helper()
	_, err := v.c.Client.CoreV1().PersistentVolumeClaims(v.c.Namespace).
		Patch(v.c.ctx(), v.Claim, types.MergePatchType, annotationPatch(key, value), metav1.PatchOptions{})
	v.c.Must(err)
}

// AnnotatePV sets an annotation on the PV; an empty value removes it.
func (v *Volume) AnnotatePV(key, value string) {
	v.c.t.Helper()
	_, err := v.c.Client.CoreV1().PersistentVolumes().
		Patch(v.c.ctx(), v.PV, types.MergePatchType, annotationPatch(key, value), metav1.PatchOptions{})
	v.c.Must(err)
}

func annotationPatch(key, value string) []byte {
	annotations := map[string]*string{key: nil}
	if value != "" {
		annotations[key] = &value
	}
	encoded, _ := json.Marshal(annotations) // Strings always encode.
	return []byte(`{"metadata":{"annotations":` + string(encoded) + `}}`)
}

// HoldMount stops the driver just before it mounts the volume for a pod, with
// vol_data.json and the empty mount directory in place, until release.
func (v *Volume) HoldMount() (release func()) {
	v.c.t.Helper()
	hold := filepath.Join(v.c.State, "holds", url.PathEscape(v.Handle))
	v.c.Must(os.WriteFile(hold, nil, 0o600))
	release = func() { v.c.Must(os.RemoveAll(hold)) }
	v.c.holds = append(v.c.holds, release)
	return release
}
