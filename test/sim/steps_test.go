//go:build linux

package sim

import (
	"cmp"
	"fmt"
	"net/http"
	"path/filepath"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// step is one thing that happens. If it cannot, as when its pod does not run, it
// does nothing. So any part of a history is a history too.
type step struct {
	text string
	act  func(*world)
}

func newStep(act func(*world), format string, args ...any) step {
	return step{fmt.Sprintf(format, args...), act}
}

// What people do.

func createVolume(spec volumeSpec) step {
	return newStep(func(w *world) { w.addVolume(spec) }, "create %s", spec)
}

func startPod(spec podSpec) step {
	return newStep(func(w *world) { w.addPod(spec) }, "start %s", spec)
}

func deletePod(name string) step {
	return newStep(func(w *world) { w.pod(name).end() }, "delete pod %s", name)
}

// misspeltKey is an annotation that the agent does not know.
const misspeltKey = "enabeld"

func annotate(on object, volume, key, value string) step {
	return newStep(func(w *world) { w.volume(volume).annotate(on, key, value) }, "annotate %s %s with %s=%q", on, volume, key, value)
}

func configure(mode config.Mode, rule perms.Rule, static config.StaticVolumes) step {
	return newStep(func(w *world) {
		settings := w.settings.now()
		settings.Mode, settings.Rule, settings.StaticVolumes = mode, rule, static
		w.reload(settings)
	}, "configure mode %s, rule %s, staticVolumes %s", mode, rule, static)
}

func rescanEvery(interval time.Duration) step {
	return newStep(func(w *world) {
		settings := w.settings.now()
		settings.RescanInterval = interval
		w.reload(settings)
	}, "configure rescanInterval %s", interval)
}

func limitJournals(maxSize int64) step {
	return newStep(func(w *world) {
		settings := w.settings.now()
		settings.JournalMaxSize = maxSize
		w.reload(settings)
	}, "configure journalMaxSize %d", maxSize)
}

func (w *world) reload(settings config.Settings) {
	w.settings.set(settings)
	for _, n := range w.nodes {
		if p := n.running(); p != nil {
			p.reloads <- config.Reload{Settings: settings}
		}
	}
}

// restore is root's write from outside the cluster.
func restore(volume, path string) step {
	return newStep(func(w *world) {
		dir, name := filepath.Split(path)
		w.volume(volume).root.find(dir).create(name, false, perms.Attrs{Mode: 0o644})
	}, "root restores %s/%s on the server", volume, path)
}

// chgrp is an admin's work on the server.
func chgrp(volume, path string, group uint32) step {
	return newStep(func(w *world) {
		if e := w.volume(volume).root.find(path); e != nil {
			e.GID, e.changed, e.touched, e.meddled = group, time.Now(), time.Now(), time.Now()
		}
	}, "root runs chgrp %d %s/%s on the server", group, volume, path)
}

func undo(node int, volume string) step {
	return newStep(func(w *world) { w.node(node).undo(w.volume(volume), "", false) }, "undo %s on node%d", volume, node)
}

func undoSubPath(node int, volume, subPath string) step {
	return newStep(func(w *world) { w.node(node).undo(w.volume(volume), subPath, false) }, "undo --subpath %s %s on node%d", subPath, volume, node)
}

func undoDryRun(node int, volume string) step {
	return newStep(func(w *world) { w.node(node).undo(w.volume(volume), "", true) }, "undo --dry-run %s on node%d", volume, node)
}

func deleteRecord(volume string) step {
	return newStep(func(w *world) { w.volume(volume).overwriteRecord("") }, "delete the record of %s", volume)
}

func overwriteRecord(volume, status string) step {
	return newStep(func(w *world) { w.volume(volume).overwriteRecord(status) }, "overwrite the record of %s with %s", volume, status)
}

// What containers do.

func createEntry(pod, name string, umask perms.Mode) step {
	return newStep(func(w *world) { w.pod(pod).create(name, umask) }, "pod %s creates %s under umask %s", pod, name, umask)
}

func chmodTop(pod string, mode perms.Mode) step {
	return newStep(func(w *world) { w.pod(pod).chmodTop(mode) }, "pod %s runs chmod %s on its top", pod, mode)
}

// What is lost for good.

func loseStateDir(node int) step {
	return newStep(func(w *world) {
		n := w.node(node)
		n.killAgent()
		n.stateDir = ""
		n.moveStateDir()
		n.startAgent()
	}, "node%d restarts its agent with an empty state directory", node)
}

func deleteNode(node int) step {
	return newStep(func(w *world) { w.node(node).remove() }, "delete node%d", node)
}

// Faults. Each ends by itself.

// everyNode stands in for a node's number.
const everyNode = 0

func failStorage(volume string, a ailment, node int, d time.Duration) step {
	where := fmt.Sprintf("node%d", node)
	if node == everyNode {
		where = "every node"
	}
	return newStep(func(w *world) {
		v, fault := w.volume(volume), storageFault{ailment: a, until: w.faultFor(d)}
		if node != everyNode {
			fault.node = w.node(node)
		}
		v.faults = append(v.faults, fault)
	}, "the server of %s %s on %s for %s", volume, a, where, d)
}

func failAPI(node int, d time.Duration, how string, fault apiFault) step {
	return newStep(func(w *world) {
		w.node(node).failAPI(apiFault{fault.unreachable, fault.Fault, w.faultFor(d)})
	}, "the API server %s node%d for %s", how, node, d)
}

func cutOffAPI(node int, d time.Duration) step {
	return failAPI(node, d, "is cut off from", apiFault{unreachable: true})
}

func slowAPI(node int, d time.Duration) step {
	return failAPI(node, d, "takes 3s to answer", apiFault{Fault: fakeapi.Fault{Delay: 3 * time.Second}})
}

func overloadAPI(node int, d time.Duration) step {
	return failAPI(node, d, "answers 503 to", apiFault{Fault: fakeapi.Fault{Code: http.StatusServiceUnavailable}})
}

func loseReplies(node int, d time.Duration) step {
	return failAPI(node, d, "loses its replies to", apiFault{Fault: fakeapi.Fault{LoseReply: true}})
}

// forbid is a missing RBAC rule.
func forbid(node int, verb fakeapi.Verb, resource string, d time.Duration) step {
	fault := apiFault{Fault: fakeapi.Fault{Verb: verb, Resource: resource, Code: http.StatusForbidden}}
	return failAPI(node, d, fmt.Sprintf("forbids %s on %s to", cmp.Or(verb, "everything"), resource), fault)
}

// withoutCRD answers as a server does that has never heard of the resource.
func withoutCRD(node int, d time.Duration) step {
	resource := cluster.RecordResource()
	bare := apierrors.NewGenericServerResponse(http.StatusNotFound, "", resource.GroupResource(), "", "404 page not found", 0, true)
	return failAPI(node, d, "has no CRD for", apiFault{Fault: fakeapi.Fault{Resource: resource.Resource, Err: bare}})
}

func loseMountSignals(node int, d time.Duration) step {
	return newStep(func(w *world) {
		n := w.node(node)
		n.deafUntil = later(n.deafUntil, w.faultFor(d))
	}, "node%d loses its mount signals for %s", node, d)
}

func overflowEvents(node int, d time.Duration) step {
	return newStep(func(w *world) { w.node(node).overflowsUntil = w.faultFor(d) }, "inotify overflows on node%d for %s", node, d)
}

func killAgent(node int, d time.Duration) step {
	return newStep(func(w *world) {
		w.node(node).killAgent()
		w.faultFor(d)
		w.after(d, w.node(node).startAgent)
	}, "kill the agent of node%d for %s", node, d)
}

func stopAgent(node int, d time.Duration) step {
	return newStep(func(w *world) {
		w.node(node).stopAgent()
		w.faultFor(exitGrace + d)
		w.after(exitGrace+d, w.node(node).startAgent)
	}, "stop the agent of node%d for %s", node, d)
}
