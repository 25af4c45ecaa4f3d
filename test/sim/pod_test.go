//go:build linux

package sim

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const container = "app"

// Kubelet's pace. Each is the time since the stage before it.
const (
	resetAfter   = 5 * time.Millisecond // The driver's chmod.
	mountAfter   = 20 * time.Millisecond
	walkTakes    = 300 * time.Millisecond // Kubelet's own, under fsGroupPolicy File.
	bindAfter    = 20 * time.Millisecond
	createAfter  = 25 * time.Millisecond
	runAfter     = 25 * time.Millisecond
	statusLag    = 500 * time.Millisecond // A container that exits sooner is never reported as running.
	unmountAfter = 500 * time.Millisecond // From the end of the containers, and from a failed try.
)

// podSpec is a pod with one container and one mount, and perhaps an init container.
type podSpec struct {
	name, claim, subPath string
	node                 int
	user                 uint32 // Its primary group is the same number.
	fsGroup              uint32 // 0 is none.
	always, readOnly     bool
	helper               bool // It is the kubectl plugin's.
	userFromImage        bool // Its spec names no user, and its status does once it runs.
	onRootMismatch       bool
	// failsAfter, if set, makes it a Job's pod, which exits with an error that long after its start if it is denied then.
	failsAfter time.Duration
	init       initContainer // Only with the whole volume.
	// initLingers is how long that container runs before it writes, and after.
	initLingers time.Duration
	pull        time.Duration // How long its image takes.
}

func (s podSpec) String() string {
	text := fmt.Sprintf("pod %s on node%d with %s, user %d", s.name, s.node, path.Join(s.claim, s.subPath), s.user)
	if s.fsGroup != 0 {
		text += fmt.Sprintf(", fsGroup %d", s.fsGroup)
	}
	if s.always {
		text += ", Always"
	}
	if s.readOnly {
		text += ", read-only"
	}
	if s.userFromImage {
		text += ", as its image says"
	}
	if s.onRootMismatch {
		text += ", OnRootMismatch"
	}
	if s.init != "" {
		text += ", after an init container that " + string(s.init)
	}
	if s.pull > 0 {
		text += fmt.Sprintf(", pulled in %s", s.pull)
	}
	if s.failsAfter > 0 {
		text += fmt.Sprintf(", failing after %s if denied", s.failsAfter)
	}
	if s.helper {
		text += ", a helper"
	}
	return text
}

type pod struct {
	podSpec
	uid    string
	host   *node
	volume *volume
	mounts []*mount // In the order in which they were made.
	// top is the directory that its container sees, once that is mounted.
	top *entry
	// Each of these is zero until it has happened.
	created, mounted, started, ended time.Time
	// failed and deleted are too. A pod that has failed stays in the API until it is deleted.
	failed, deleted time.Time
	// isWalked says that kubelet's walk for it is under way.
	isWalked bool
	// seenOpen is a time by which its agent had surely seen the top open to it, or zero.
	seenOpen time.Time
	// foundEmpty says that it has a subPath, which held no data when it was bound.
	foundEmpty bool
	// dueSince is since when it has needed a pass, or zero.
	dueSince time.Time
	startup
}

// addPod replaces any pod of the same name.
func (w *world) addPod(spec podSpec) {
	if !w.node(spec.node).gone.IsZero() {
		return
	}
	if old := w.pod(spec.name); old != nil {
		old.end()
		w.api.Delete(old.object())
	}
	p := &pod{podSpec: spec, uid: fmt.Sprintf("pod-%d", w.newID()), host: w.node(spec.node), volume: w.volume(spec.claim), created: time.Now()}
	w.pods = append(w.pods, p)
	w.api.Put(p.object())
	p.next(mountAfter, p.mountVolume)
}

// pod returns the latest pod of a name, or nil.
func (w *world) pod(name string) *pod {
	for _, p := range slices.Backward(w.pods) {
		if p.name == name {
			return p
		}
	}
	return nil
}

func (w *world) runningPods() []*pod {
	return slices.DeleteFunc(slices.Clone(w.pods), func(p *pod) bool { return !p.runs() })
}

func (p *pod) runs() bool { return p != nil && !p.started.IsZero() && p.ended.IsZero() }

func (p *pod) next(after time.Duration, stage func()) {
	p.host.world.after(after, func() {
		if p.ended.IsZero() {
			stage()
		}
	})
}

func (p *pod) mountVolume() {
	p.mounts = append(p.mounts, p.host.mount(p, p.volume.root, nil))
	if p.volume.resets {
		p.next(resetAfter, p.resetRoot)
	}
	if p.subPath == "" {
		p.top, p.mounted = p.volume.root, time.Now()
	}
	if p.isWalked = p.volume.underFile && p.fsGroup != 0; p.isWalked {
		p.next(walkTakes, p.endWalk)
	} else {
		p.endMount()
	}
}

// endWalk is kubelet's, which gives every entry to the fsGroup.
func (p *pod) endWalk() {
	v := p.volume
	var give func(*entry)
	give = func(e *entry) {
		want := perms.Attrs{UID: e.UID, GID: p.fsGroup, Mode: e.Mode | 0o660}
		if e.isDir() {
			want.Mode |= finished
		}
		if e.Attrs != want {
			e.Attrs, e.changed, e.touched, e.meddled, e.closed = want, time.Now(), time.Now(), time.Now(), false
		}
		for _, child := range e.children {
			give(child)
		}
	}
	give(v.root)
	p.isWalked, v.walked = false, time.Now()
	v.world.note("kubelet has given %s to group %d", v.name, p.fsGroup)
	p.endMount()
}

func (p *pod) endMount() {
	if p.subPath == "" {
		p.next(createAfter+p.pull, p.createContainer)
	} else {
		p.next(bindAfter, p.bindSubPath)
	}
}

func (p *pod) resetRoot() {
	root := p.volume.root
	p.host.world.noteSeenOpen(root)
	root.Mode, root.changed, root.touched, root.closed = 0o755, time.Now(), p.created, false
	root.meddled = time.Now()
	p.host.world.note("the driver resets %s/ to %s", p.claim, root.Attrs)
}

// bindSubPath makes what is missing of the path with the mode of the volume's root, as kubelet does.
func (p *pod) bindSubPath() {
	dir := p.volume.root
	for name := range strings.SplitSeq(p.subPath, "/") {
		if dir.children[name] == nil {
			dir.create(name, true, perms.Attrs{}).Mode = p.volume.root.Mode
		}
		dir = dir.children[name]
	}
	p.foundEmpty = !dir.holdsData()
	p.top, p.mounted, p.mounts = dir, time.Now(), append(p.mounts, p.host.mount(p, dir, p.mounts[0]))
	p.next(createAfter+p.pull, p.createContainer)
}

func (p *pod) run() {
	w := p.host.world
	p.started = time.Now()
	if isSeenRunning := p.failsAfter == 0 || p.failsAfter >= statusLag || p.denial() == nil; isSeenRunning {
		w.api.Put(p.object())
	}
	if p.failsAfter > 0 {
		p.next(p.failsAfter, p.failIfDenied)
	}
	w.checkStart(p)
	w.checkFirstInstruction(p)
	w.noteStart(p)
}

func (p *pod) failIfDenied() {
	w := p.host.world
	if e := p.denial(); e != nil {
		w.note("pod %s is denied by %s%s, and fails", p.name, p.claim, e)
		p.failed, p.ended = time.Now(), time.Now()
		w.noteFailure(p, e)
		w.after(unmountAfter, p.unmount)
	}
	w.api.Put(p.object())
}

// end is a pod's deletion, from when its containers have exited.
func (p *pod) end() {
	if p == nil || !p.deleted.IsZero() {
		return
	}
	w := p.host.world
	if p.deleted = time.Now(); !p.failed.IsZero() {
		w.api.Delete(p.object())
		return
	}
	p.ended = time.Now()
	w.api.Put(p.object())
	w.after(unmountAfter, p.unmount)
}

func (p *pod) unmount() {
	w := p.host.world
	for _, m := range slices.Backward(p.mounts) {
		if m.open > 0 {
			w.checkBusyMount(p)
			w.after(unmountAfter, p.unmount)
			return
		}
		p.host.unmount(m)
		p.mounts = p.mounts[:len(p.mounts)-1]
	}
	if w.pod(p.name) == p && p.failed.IsZero() {
		w.api.Delete(p.object())
	}
}

func (p *pod) object() *corev1.Pod {
	security := &corev1.PodSecurityContext{RunAsUser: new(int64(p.user)), RunAsGroup: new(int64(p.user))}
	if p.userFromImage {
		security = &corev1.PodSecurityContext{}
	}
	if p.fsGroup != 0 {
		security.FSGroup = new(int64(p.fsGroup))
	}
	if p.always {
		security.FSGroupChangePolicy = new(corev1.FSGroupChangeAlways)
	}
	object := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: tenants, Name: p.name, UID: types.UID(p.uid), CreationTimestamp: metav1.NewTime(p.created)},
		Spec: corev1.PodSpec{
			NodeName: p.host.name, SecurityContext: security,
			Containers: []corev1.Container{{
				Name: container, VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data", SubPath: p.subPath, ReadOnly: p.readOnly}},
			}},
			Volumes: []corev1.Volume{{
				Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: p.claim}},
			}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodPending, StartTime: new(metav1.NewTime(p.created))},
	}
	if p.onRootMismatch {
		security.FSGroupChangePolicy = new(corev1.FSGroupChangeOnRootMismatch)
	}
	p.describeStartup(object)
	if p.helper {
		object.Labels = map[string]string{cluster.HelperLabel: "true"}
	}
	if p.failsAfter > 0 {
		object.Spec.RestartPolicy = corev1.RestartPolicyNever
	}
	switch {
	case !p.ended.IsZero() && p.failed.IsZero():
		object.Status.Phase, object.DeletionTimestamp = corev1.PodSucceeded, new(metav1.NewTime(p.ended))
	case !p.started.IsZero():
		object.Status.Phase = corev1.PodRunning
		object.Status.ContainerStatuses = []corev1.ContainerStatus{{
			Name: container, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(p.started)}},
		}}
		if p.userFromImage {
			object.Status.ContainerStatuses[0].User = &corev1.ContainerUser{Linux: &corev1.LinuxContainerUser{UID: int64(p.user), GID: int64(p.user)}}
		}
		if !p.failed.IsZero() {
			object.Status.Phase = corev1.PodFailed
			object.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}}
		}
	}
	return object
}

// access returns the three bits that count for the pod.
func (p *pod) access(a perms.Attrs) perms.Mode {
	switch {
	case p.user == 0:
		return 0o7
	case p.user == a.UID:
		return a.Mode >> 6 & 0o7
	case p.inGroup(a.GID):
		return a.Mode >> 3 & 0o7
	default:
		return a.Mode & 0o7
	}
}

func (p *pod) inGroup(group uint32) bool {
	return group == p.user || p.fsGroup != 0 && group == p.fsGroup
}

// loses reports whether a change takes access from the pod, or the group from what is created in a directory.
func (p *pod) loses(from, to perms.Attrs) bool {
	inherits := from.Mode&setgid != 0 && p.inGroup(from.GID)
	isOutsider := p.user != 0 && !p.helper && !p.inGroup(to.GID)
	return isOutsider && (inherits || p.access(from)&^p.access(to) != 0)
}

// reaches is true before the pod has its mount, too.
func (p *pod) reaches(e *entry) bool {
	top := p.volume.root.find(p.subPath)
	return p.ended.IsZero() && top != nil && top.holds(e)
}

func (p *pod) canWrite(dir *entry) bool { return !p.readOnly && p.access(dir.Attrs)&0o3 == 0o3 }

// create makes a file in the pod's top or, if the name ends in a slash, a directory.
func (p *pod) create(name string, umask perms.Mode) {
	name, dir := strings.CutSuffix(name, "/")
	writes := p.runs() && !p.helper && p.canWrite(p.top)
	if !writes || p.top.children[name] != nil {
		return
	}
	mode := perms.Mode(0o666)
	if dir {
		mode = 0o777
	}
	e := p.top.create(name, dir, perms.Attrs{UID: p.user, GID: p.user, Mode: mode &^ umask})
	p.host.world.note("%s%s is made as %s", p.claim, e, e.Attrs)
	if e.creator = p; p.host.agent != nil {
		p.host.agent.maintainer.notice(p, e)
	}
}

// chmodTop needs the top's owner, or root.
func (p *pod) chmodTop(mode perms.Mode) {
	writes := p.runs() && !p.readOnly && !p.helper
	if writes && (p.user == 0 || p.user == p.top.UID) {
		p.host.world.noteChmod(p.volume, p.top, mode)
		p.top.Mode, p.top.changed, p.top.touched, p.top.meddled = mode, time.Now(), time.Now(), time.Now()
		p.host.world.note("%s%s is now %s", p.claim, p.top, p.top.Attrs)
	}
}
