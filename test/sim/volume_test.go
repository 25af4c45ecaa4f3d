//go:build linux

package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

const (
	tenants = "tenants" // The namespace of all pods and claims.
	driver  = "files.example.com"
	// fileDriver has fsGroupPolicy File.
	fileDriver = "walked.example.com"
)

type volumeSpec struct {
	name    string
	static  bool
	latency time.Duration // Of each call.
	tree    []string      // See newTree.
	// resets says that its driver runs chmod 0755 on the root just after each mount.
	resets bool
	// probeCalls is how many calls a probe takes, if not two.
	probeCalls int
	// bulky says that the journals of its passes are too large to be copied.
	bulky bool
	// rejectsACLs says that its server shows its lack of ACLs only when one is set. No server of the model has any.
	rejectsACLs bool
	// large says that what is in a directory named deep lies beyond the entries that a check reads.
	large bool
	// managesGIDs says that its server ignores a caller's supplementary groups, an fsGroup among them.
	managesGIDs bool
	// underFile says that its driver has fsGroupPolicy File, so that kubelet walks it for each writer with an fsGroup.
	underFile bool
	// exportOf, if set, names an earlier volume whose export this one leads to. It then has no tree of its own.
	exportOf string
}

func (s volumeSpec) String() string {
	kind := "volume"
	if s.static {
		kind = "static volume"
	}
	if s.resets {
		kind = "resetting " + kind
	}
	if s.large {
		kind = "large " + kind
	}
	if s.bulky {
		kind = "bulky " + kind
	}
	if s.managesGIDs {
		kind = "manage-gids " + kind
	}
	if s.underFile {
		kind += " under File"
	}
	if s.exportOf != "" {
		return fmt.Sprintf("%s %s on the export of %s", kind, s.name, s.exportOf)
	}
	return fmt.Sprintf("%s %s, at %s a call: %s", kind, s.name, s.latency, strings.Join(s.tree, ", "))
}

// object is where an annotation is set.
type object string

const (
	onClaim object = "claim"
	onPV    object = "PV"
)

// annotations are the agent's, without their prefix.
type annotations map[string]string

// volume is a claim, its PersistentVolume, and the server behind them.
type volume struct {
	volumeSpec
	world       *world
	root        *entry
	annotations map[object]*timeline[annotations]
	faults      []storageFault
	// tampered is when someone last deleted or overwrote its record.
	tampered time.Time
	// walked is when a kubelet last gave it to a group.
	walked time.Time
}

// ailment is a way in which a server fails.
type ailment string

const (
	hangs   ailment = "hangs"
	isStale ailment = "answers ESTALE"
	refuses ailment = "refuses changes"
)

type storageFault struct {
	ailment ailment
	node    *node // Nil is all.
	until   time.Time
}

func (w *world) addVolume(spec volumeSpec) {
	v := &volume{volumeSpec: spec, world: w, root: newTree(spec.tree), annotations: map[object]*timeline[annotations]{onClaim: {}, onPV: {}}}
	if spec.exportOf != "" {
		first := w.volume(spec.exportOf)
		v.root, v.latency, v.bulky = first.root, first.latency, first.bulky
	}
	v.annotations[onClaim].set(annotations{})
	v.annotations[onPV].set(annotations{})
	w.volumes = append(w.volumes, v)
	if spec.underFile {
		w.api.Put(&storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: fileDriver}, Spec: storagev1.CSIDriverSpec{FSGroupPolicy: new(storagev1.FileFSGroupPolicy)},
		})
	}
	v.publish()
}

func (w *world) volume(name string) *volume {
	return w.volumes[slices.IndexFunc(w.volumes, func(v *volume) bool { return v.name == name })]
}

func (v *volume) driver() string {
	if v.underFile {
		return fileDriver
	}
	return driver
}

func (v *volume) handle() string { return cmp.Or(v.exportOf, v.name) }

func (v *volume) claimUID() types.UID { return types.UID("uid-" + v.name) }

// pvName ends in the claim's UID, if a provisioner made the volume.
func (v *volume) pvName() string {
	if v.static {
		return "share-" + v.name
	}
	return "pvc-" + string(v.claimUID())
}

// annotate takes an empty value to remove the annotation.
func (v *volume) annotate(on object, key, value string) {
	next := maps.Clone(v.annotations[on].now())
	if next[key] = value; value == "" {
		delete(next, key)
	}
	v.annotations[on].set(next)
	v.publish()
	v.world.noteRequests(v)
}

// wasAnnotated reports whether the claim or the PV has ever had an annotation.
func (v *volume) wasAnnotated(key string) bool {
	return slices.ContainsFunc(slices.Concat(v.annotations[onClaim].values, v.annotations[onPV].values), func(a annotations) bool { return a[key] != "" })
}

// annotatedSince reports whether any of these annotations has changed from a time on.
func (v *volume) annotatedSince(from time.Time, keys ...string) bool {
	for _, timeline := range v.annotations {
		values := timeline.since(from)
		for _, key := range keys {
			if slices.ContainsFunc(values, func(a annotations) bool { return a[key] != values[0][key] }) {
				return true
			}
		}
	}
	return false
}

// lastPass returns the latest pass or undo in any of its scopes, or nil.
func (v *volume) lastPass() *operation {
	for _, o := range slices.Backward(v.world.passes) {
		if o.volume().root == v.root {
			return o
		}
	}
	return nil
}

func (v *volume) publish() {
	prefixed := func(on object) map[string]string {
		all := map[string]string{}
		for key, value := range v.annotations[on].now() {
			all[cluster.AnnotationPrefix+key] = value
		}
		return all
	}
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: v.pvName(), Annotations: prefixed(onPV)},
		Spec: corev1.PersistentVolumeSpec{
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany},
			ClaimRef:               &corev1.ObjectReference{Namespace: tenants, Name: v.name, UID: v.claimUID()},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: v.driver(), VolumeHandle: v.handle()}},
		},
	}
	if !v.static {
		pv.Annotations["pv.kubernetes.io/provisioned-by"] = v.driver()
	}
	v.world.api.Put(pv, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: tenants, Name: v.name, UID: v.claimUID(), Annotations: prefixed(onClaim)},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: v.pvName()},
	})
}

// ailsFor returns for how much longer the server fails a node in this way, or 0.
func (v *volume) ailsFor(n *node, a ailment) (left time.Duration) {
	for _, f := range v.faults {
		if f.ailment == a && (f.node == nil || f.node == n) {
			left = max(left, time.Until(f.until))
		}
	}
	return left
}

// wellSince reports whether the server has failed no node from a time on.
func (v *volume) wellSince(from time.Time) bool {
	return !slices.ContainsFunc(v.faults, func(f storageFault) bool { return !f.until.Before(from) })
}
