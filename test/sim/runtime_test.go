//go:build linux

package sim

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/status"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

const (
	connectAfter = 10 * time.Millisecond // From the agent's start.
	gateWait     = 150 * time.Millisecond
	// Kubelet's pauses after a container was turned back. It looks for a new annotation at each tick.
	firstRetry, laterRetries = time.Second, 12 * time.Second
	kubeletTick              = 100 * time.Millisecond
	initTakes                = 500 * time.Millisecond
)

// containerRuntime is a node's. Without a socket, it never asks the gate.
type containerRuntime struct {
	hasSocket, namesUsers bool
	droppedUntil          time.Time
}

// initContainer is what one does.
type initContainer string

const (
	writesAsRoot initContainer = "makes apps/ as root"
	waitsForTop  initContainer = "runs nodeagent wait"
)

const initName = "init"

// startup is a pod's way from its mount to its first instruction.
type startup struct {
	// Each of these is zero until it has happened.
	sandboxReady, initEnded time.Time
	// requested is the first request for its present container, and admitted the end of the last.
	requested, admitted time.Time
	// refusals counts how often the present container was turned back, and allRefusals how often any was.
	refusals, allRefusals int
	// heldFor has the cures during which the present container was turned back.
	heldFor map[*operation]bool
	// hadCause is when there last was a reason to hold it.
	hadCause time.Time
	// found says when a check on its node, since its mount, first reported an entry.
	found map[*entry]time.Time
}

func connectGate(node int, namesUsers bool) step {
	return newStep(func(w *world) {
		n := w.node(node)
		n.runtime = containerRuntime{hasSocket: true, namesUsers: namesUsers}
		n.updateGate()
		w.sleep(time.Millisecond)
	}, "the gate of node%d connects; requests name users: %t", node, namesUsers)
}

func dropGate(node int, d time.Duration) step {
	return newStep(func(w *world) {
		n := w.node(node)
		n.runtime.droppedUntil = later(n.runtime.droppedUntil, w.faultFor(d))
		w.after(d, n.updateGate)
		n.updateGate()
	}, "the runtime of node%d drops the gate for %s", node, d)
}

func limitHolds(maxHold time.Duration) step {
	return newStep(func(w *world) {
		settings := w.settings.now()
		settings.GateMaxHold = maxHold
		w.reload(settings)
	}, "configure gateMaxHold %s", maxHold)
}

func (n *node) updateGate() {
	if p := n.running(); p != nil {
		p.updateGate()
	}
}

func (p *process) updateGate() {
	runtime := p.node.runtime
	connects := runtime.hasSocket && !time.Now().Before(runtime.droppedUntil)
	if connects == !p.gatedSince.IsZero() {
		return
	}
	if p.gatedSince = (time.Time{}); connects {
		p.gatedSince = time.Now()
	}
	p.node.world.unlocked(func() { p.GateConnected(connects) })
}

// gatedSince reports whether one connection of the gate has lasted from a time on.
func (n *node) gatedSince(from time.Time) bool {
	p := n.running()
	return p != nil && !p.gatedSince.IsZero() && !p.gatedSince.After(from)
}

func (p *pod) isInInit() bool { return p.init != "" && p.initEnded.IsZero() }

// admits asks the gate, as the container runtime would, whether a pod's present container may start.
func (n *node) admits(p *pod) bool {
	asked, user := status.Container{Name: container, Places: []kubeletdir.Place{p.mounts[len(p.mounts)-1].Place}}, p.user
	if p.isInInit() {
		asked.Name, user = initName, 0
	}
	if n.runtime.namesUsers {
		asked.User = &cluster.ContainerUser{UID: user, GID: user}
	}
	agent := n.agent
	ctx, cancel := context.WithTimeout(agent.ctx, gateWait)
	defer cancel()
	var err, soFar error
	n.world.unlocked(func() { err = agent.Admit(ctx, asked, func(answer error) { soFar = answer }) })
	n.world.expect(err == nil || soFar != nil, "the gate would have let pod %s through, had its wait ended late", p.name)
	if err == nil || agent.ctx.Err() != nil {
		return true
	}
	n.world.note("pod %s is turned back: %v", p.name, err)
	return false
}

func (p *pod) createContainer() {
	n, w := p.host, p.host.world
	if p.sandboxReady.IsZero() {
		p.sandboxReady = time.Now()
		n.beginContainers(p)
		if n.runtime.hasSocket {
			w.api.Put(p.object())
		}
	}
	p.requested, p.refusals, p.heldFor = time.Now(), 0, map[*operation]bool{}
	p.tryContainer()
}

func (p *pod) tryContainer() {
	w, released, asked := p.host.world, p.releasedAt(), time.Now()
	onlyReads := p.readOnly || p.isInInit() && p.init == waitsForTop
	switch {
	case onlyReads || !p.host.gatedSince(asked) || p.host.admits(p):
		p.admitted = time.Now()
		w.checkAdmission(p, asked)
		if p.isInInit() {
			p.next(initTakes+p.initLingers, p.runInit)
		} else {
			p.next(runAfter, p.run)
		}
	case p.ended.IsZero():
		w.checkRefusal(p, asked)
		pause := laterRetries
		if p.refusals == 0 {
			pause = firstRetry
		}
		p.refusals++
		p.allRefusals++
		p.awaitRetry(time.Now().Add(pause), released)
	}
}

func (p *pod) awaitRetry(at time.Time, released string) {
	p.next(kubeletTick, func() {
		if now := p.releasedAt(); now != released && now != "" || !time.Now().Before(at) {
			p.tryContainer()
			return
		}
		p.host.world.checkWait(p)
		p.awaitRetry(at, released)
	})
}

// releasedAt returns the annotation, or nothing.
func (p *pod) releasedAt() string {
	if !p.host.runtime.hasSocket {
		return ""
	}
	if stored := fakeapi.Get[*corev1.Pod](p.host.world.api, tenants, p.name); stored != nil {
		return stored.Annotations[cluster.ReleasedAnnotation]
	}
	return ""
}

func (p *pod) runInit() {
	w := p.host.world
	switch {
	case p.init == waitsForTop && !finishedFor(p.top.Attrs, p.fsGroup):
		p.next(initTakes, p.runInit)
		return
	case p.init == writesAsRoot && p.top.children["apps"] == nil:
		e := p.top.create("apps", true, perms.Attrs{Mode: 0o755})
		w.note("the init container of pod %s makes %s%s as %s", p.name, p.claim, e, e.Attrs)
		if p.host.agent != nil {
			p.host.agent.maintainer.notice(p, e)
		}
		if p.initLingers > 0 {
			p.next(p.initLingers, p.runInit)
			return
		}
	}
	p.initEnded = time.Now()
	p.next(createAfter, p.createContainer)
	p.next(createAfter+runAfter/2, func() { w.api.Put(p.object()) }) // The status lags behind the next request.
}

// describeStartup adds the init container and the sandbox to a pod's object.
func (p *pod) describeStartup(object *corev1.Pod) {
	if !p.sandboxReady.IsZero() && p.host.runtime.hasSocket {
		object.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(p.sandboxReady),
		}}
	}
	if p.init == "" {
		return
	}
	spec := corev1.Container{Name: initName, VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data", ReadOnly: p.init == waitsForTop}}}
	if p.init == writesAsRoot {
		spec.SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(0)), RunAsGroup: new(int64(0))}
	}
	object.Spec.InitContainers = []corev1.Container{spec}
	if !p.initEnded.IsZero() {
		object.Status.InitContainerStatuses = []corev1.ContainerStatus{{
			Name: initName, State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(p.initEnded)}},
		}}
	}
}
