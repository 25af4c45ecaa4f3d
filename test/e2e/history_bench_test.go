//go:build linux && soak

package e2e

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// BenchmarkHistoryInEtcd drives a node's Keeper as passes do, without pods. The second case is a pass a minute for a day.
func BenchmarkHistoryInEtcd(b *testing.B) {
	printTable("Claims | Passes of each | One journal | Objects | Live bytes | Growth before compaction | After",
		historyInEtcd(b, 1000, 1), historyInEtcd(b, 1, 1440))
}

func historyInEtcd(b *testing.B, claims, passes int) (row string) {
	const passesDir = "/registry/rwx-fsgroup.github.io/volumeownershippasses"
	c := harness.New(b)
	// Each list reads all passes of its namespace, which would take most of the time. The size is the same in any.
	var namespaces []string
	for range 1 + claims/50 {
		namespaces = append(namespaces, harness.New(b).Namespace)
	}
	journals, err := journal.OpenStore(b.TempDir(), 256<<20)
	c.Must(err)
	keeper := history.NewKeeper(history.KeeperConfig{
		Node: "bench", Journals: journals, Log: slog.Default(), Failed: func() { b.Error("a pass's end was not written") },
	})
	volumes, changes, etcd := unboundVolumes(b, c, claims), changedFiles(1000), c.Etcd()
	etcd.Compact()
	before := etcd.Status()
	objectsBefore, liveBefore := etcd.Live(passesDir)

	var journalSize int64
	for n, volume := range volumes {
		claim := &cluster.Claim{Namespace: c.Namespace, Name: "shared", UID: uuid.NewUUID()}
		key := inventory.Key{Volume: inventory.Volume{Driver: volume.Driver, Handle: volume.Name}}
		for i := range passes {
			// A new client does not wait for the rate limit.
			keeper.Store = history.Store{Client: c.HistoryStore().Client, Namespace: namespaces[n%len(namespaces)]}
			earlier, err := keeper.Overlapping(b.Context(), key)
			c.Must(err)
			pass := history.NewPass(key, claim, volume, fmt.Sprint(i))
			pass.Cause, pass.Pod, pass.Group, pass.ChangesTop = record.CauseFirstPass, "notebook-5d8f7c9b6d-x2x4z", new(uint32(100)), i == 0
			recording := keeper.Begin(pass, earlier)
			c.Must(errors.Join(recording.Append(changes), recording.Create(b.Context()), recording.Close()))
			journalSize, err = journals.Size(pass.Name)
			c.Must(err)
			recording.End(b.Context(), history.Outcome{Result: string(report.PassFixed), Changed: int64(len(changes))}, false)
		}
	}

	objects, live := etcd.Live(passesDir)
	mib := func(size int64) string { return fmt.Sprintf("%.2f MiB", float64(size)/(1<<20)) }
	grown := mib(etcd.Status().InUse - before.InUse)
	if !etcd.HasRevision(before.Header.Revision) {
		grown = "over " + grown + ": the API server compacted meanwhile"
	}
	etcd.Compact()
	return fmt.Sprintf("%d | %d | %.1f KiB | %d | %s | %s | %s", claims, passes, float64(journalSize)/(1<<10),
		objects-objectsBefore, mib(int64(live-liveBefore)), grown, mib(etcd.Status().InUse-before.InUse))
}

// unboundVolumes makes owners for passes, without which the garbage collector would delete them.
func unboundVolumes(b *testing.B, c *harness.Cluster, count int) (volumes []*cluster.Volume) {
	pvs := c.Client.CoreV1().PersistentVolumes()
	b.Cleanup(func() { c.Kubectl("delete", "--raw", "/api/v1/persistentvolumes?labelSelector="+c.Namespace) })
	for range count {
		name := "pvc-" + string(uuid.NewUUID())
		pv, err := pvs.Create(b.Context(), &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{c.Namespace: ""}},
			Spec: corev1.PersistentVolumeSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}, StorageClassName: c.Namespace,
				Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
				PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: harness.DefaultDriver, VolumeHandle: name}},
			},
		}, metav1.CreateOptions{})
		c.Must(err)
		volumes = append(volumes, cluster.NewVolume(pv))
	}
	c.Eventually("the controller to have written each PV", func() error {
		list, err := pvs.List(b.Context(), metav1.ListOptions{LabelSelector: c.Namespace})
		for _, pv := range list.Items {
			err = errors.Join(err, harness.Unless(pv.Status.Phase == corev1.VolumeAvailable, "%s is %s", pv.Name, pv.Status.Phase))
		}
		return err
	})
	return volumes
}

// changedFiles have names that take about as much of a journal as real ones do.
func changedFiles(count int) (changes []perms.Change) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range count {
		changes = append(changes, perms.Change{
			Path: fmt.Sprintf("run-%d/%013x.csv", i/100, random.Uint64N(1<<52)), Inode: uint64(1000 + i),
			Before: perms.Attrs{Mode: 0o644}, After: perms.Attrs{GID: 100, Mode: 0o664},
		})
	}
	return changes
}
