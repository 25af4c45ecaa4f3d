//go:build linux

package harness

import (
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
)

// OnlyOn is an EditPV that has the scheduler put the volume's pods on one node, the plugin's too.
func OnlyOn(node string) func(*corev1.PersistentVolume) {
	return func(pv *corev1.PersistentVolume) {
		isNode := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{isNode}}},
		}}
	}
}

// MountedInGuest provisions a CSI volume, "/ 0750 0:0" besides the tree, that is a file system of its
// own in the Guest. The arguments are those of mount(8) before the directory, such as "-t tmpfs tmpfs".
func (c *Cluster) MountedInGuest(arguments string, tree ...string) *Volume {
	c.t.Helper()
	files := &guestFiles{c.Node(Guest), filepath.Join(c.volumesDir(), c.Namespace+"-"+c.newName("mount"))}
	_, err := files.node.Exec("mount --mkdir " + arguments + " " + quote(files.dir) + "; chmod 00750 " + quote(files.dir))
	c.Must(err)
	c.cleanup(func() {
		c.DeletePods()
		_, err := files.node.Exec("umount " + quote(files.dir))
		c.Must(err)
	})
	v := c.Provision(VolumeSpec{EditPV: func(pv *corev1.PersistentVolume) {
		pv.Spec.CSI.VolumeHandle = c.handleOf(files.dir)
		OnlyOn(Guest)(pv)
	}})
	v.node, v.inGuest, v.Dir = Guest, files, ""
	v.Seed(tree...)
	return v
}
