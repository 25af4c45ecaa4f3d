//go:build linux

package inventory_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/agent"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/status"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// BenchmarkMountToWritable times a whole agent, with real mounts and an API server
// in memory, from the mount of an empty volume to its chmod.
func BenchmarkMountToWritable(b *testing.B) {
	testenv.NeedRoot(b)
	var costs []mountCost
	fmt.Print("\n| One mount among (medians) | Reading the mount table | From there to the chmod |\n|---|---|---|\n")
	for _, pods := range []int{110, 1100} {
		cost := measureMounts(b, pods)
		fmt.Printf("| %d volume mounts | %.2f ms | %.2f ms |\n", pods, cost.reading.Seconds()*1000, cost.rest.Seconds()*1000)
		costs = append(costs, cost)
	}
	fmt.Printf("| Growth | %.1f× | %.1f× |\n", float64(costs[1].reading)/float64(costs[0].reading), float64(costs[1].rest)/float64(costs[0].rest))
}

type mountCost struct{ reading, rest time.Duration }

// timedKubelet notes when the last read of the mount table began and ended.
type timedKubelet struct {
	*inventory.PodsDir

	mu           sync.Mutex
	began, ended time.Time
}

func (k *timedKubelet) Mounts() (map[kubeletdir.Place]kubeletdir.Mount, error) {
	began := time.Now()
	mounted, err := k.PodsDir.Mounts()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.began, k.ended = began, time.Now()
	return mounted, err
}

func (k *timedKubelet) lastRead() (began, ended time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.began, k.ended
}

type benchNode struct {
	*testing.B
	dir string
	api *fakeapi.Server
}

func (n benchNode) must(errs ...error) {
	n.Helper()
	if err := errors.Join(errs...); err != nil {
		n.Fatal(err)
	}
}

func measureMounts(b *testing.B, pods int) mountCost {
	const rounds, group, pause = 100, 100, 10 * time.Millisecond
	dir, err := kubeletdir.Resolve(b.TempDir())
	n := benchNode{b, dir, fakeapi.New()}
	n.must(err, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	defer func() { n.must(unix.Unmount(dir, unix.MNT_DETACH)) }()
	for i := range pods {
		n.must(unix.Mount("tmpfs", n.addPod(i, corev1.PodRunning), "tmpfs", 0, fmt.Sprint("mode=2770,gid=", group)))
	}
	point, volume := n.addPod(pods, corev1.PodPending), filepath.Join(dir, "volume")
	changes, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	n.must(err, os.Mkdir(volume, 0o750))
	defer unix.Close(changes)
	_, err = unix.InotifyAddWatch(changes, volume, unix.IN_ATTRIB)
	n.must(err)

	kubelet := &timedKubelet{PodsDir: &inventory.PodsDir{Path: dir, Node: "node1", Log: slog.New(slog.DiscardHandler)}}
	a, stop := n.startAgent(kubelet)
	defer stop()
	var reading, rest []time.Duration
	n.awaitUpToDate(a, pods)
	for range rounds {
		time.Sleep(pause)
		n.must(os.Chown(volume, 0, 0), unix.Chmod(volume, 0o750), unix.Mount(volume, point, "", unix.MS_BIND, ""))
		for stat := new(unix.Stat_t); stat.Mode&0o2770 != 0o2770; {
			_, err := unix.Read(changes, make([]byte, 256))
			n.must(err, unix.Stat(volume, stat))
		}
		began, ended := kubelet.lastRead()
		reading, rest = append(reading, ended.Sub(began)), append(rest, time.Since(ended))
		time.Sleep(pause)
		unmounting := time.Now()
		// The kernel may give the next mount the same ID, so the agent must see this one go.
		for n.must(unix.Unmount(point, unix.MNT_DETACH)); began.Before(unmounting); began, _ = kubelet.lastRead() {
			time.Sleep(time.Millisecond)
		}
	}
	slices.Sort(reading)
	slices.Sort(rest)
	return mountCost{reading[rounds/2], rest[rounds/2]}
}

// addPod adds a pod with a claim of its own, and returns where that is to be mounted.
func (n benchNode) addPod(i int, phase corev1.PodPhase) (point string) {
	name := fmt.Sprintf("%08d-5b1c-4e0a-9d57-3f2a6c1e8b40", i)
	meta, shared := metav1.ObjectMeta{Namespace: "team", Name: name, UID: types.UID(name)}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	n.api.Put(&corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + name, Annotations: map[string]string{policy.AnnotationEnabled: "true"}},
		Spec: corev1.PersistentVolumeSpec{
			AccessModes: shared, ClaimRef: &corev1.ObjectReference{Namespace: meta.Namespace, Name: name, UID: meta.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "driver", VolumeHandle: name}},
		},
	}, &corev1.PersistentVolumeClaim{
		ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{AccessModes: shared, VolumeName: "pvc-" + name},
	}, &corev1.Pod{
		ObjectMeta: meta, Status: corev1.PodStatus{Phase: phase},
		Spec: corev1.PodSpec{
			NodeName: "node1", SecurityContext: &corev1.PodSecurityContext{FSGroup: new(int64(100))},
			Containers: []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "data"}}}},
			Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name},
			}}},
		},
	})
	point = filepath.Join(n.dir, name, "volumes/kubernetes.io~csi/pvc-"+name, "mount")
	record := fmt.Appendf(nil, `{"driverName": "driver", "volumeHandle": %q, "volumeLifecycleMode": "Persistent"}`, name)
	n.must(os.MkdirAll(point, 0o700), os.WriteFile(filepath.Join(point, "../vol_data.json"), record, 0o600))
	return point
}

func (n benchNode) startAgent(kubelet inventory.Kubelet) (_ *agent.Agent, stop func()) {
	state, settings := n.TempDir(), config.Default()
	connection := n.api.Connect().Config()
	connection.RateLimiter = flowcontrol.NewFakeAlwaysRateLimiter()
	client, clientErr := cluster.NewClient(connection, "test")
	journals, err := journal.OpenStore(filepath.Join(state, "journals"), settings.JournalMaxSize)
	n.must(clientErr, err)
	ctx, cancel := context.WithCancel(n.Context())
	a := agent.New(ctx, agent.Config{
		Node: "node1", Namespace: "agents", StateDir: state, InitialSettings: settings, Journals: journals,
		Kubelet: kubelet, Storage: executor.Mounted, Client: client, Metrics: status.NewMetrics("test"), Log: slog.New(slog.DiscardHandler),
	})
	var running sync.WaitGroup
	running.Go(func() { a.Run(ctx) })
	return a, func() {
		cancel()
		running.Wait()
	}
}

func (n benchNode) awaitUpToDate(a *agent.Agent, want int) {
	for deadline := time.Now().Add(2 * time.Minute); ; {
		scopes := a.Status().Scopes
		time.Sleep(100 * time.Millisecond)
		count := 0
		for _, scope := range scopes {
			if scope.State == policy.UpToDate {
				count++
			}
		}
		if count == want && len(scopes) == want {
			return
		}
		if time.Now().After(deadline) {
			n.Fatalf("%d of %d scopes are up to date, want %d", count, len(scopes), want)
		}
	}
}
