package cluster

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// The counts must come to what working everything out afresh would.
func TestExactlyWhatIsNeededIsFollowedAndReported(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			n, random, mounts := startNode(t), rand.New(rand.NewPCG(seed, 0)), map[string]int{}
			for step := range 50 {
				before := n.mounted(mounts)
				n.disturb(random, mounts)
				time.Sleep(time.Second) // For the client's rate limit.
				changes := n.takeChanges()

				if got, want := n.followed(), n.needed(mounts); !got.Equal(want) {
					t.Fatalf("seed %d, step %d: %q are followed, want %q", seed, step, sets.List(got), sets.List(want))
				}
				for name, after := range n.mounted(mounts) {
					if old, ok := before[name]; ok && old != after && !changes.Has(Change{Volume: name}) {
						t.Fatalf("seed %d, step %d: %s became %s, and was not reported", seed, step, old, after)
					}
				}
			}
		})
	}
}

// disturb makes one change, with no regard to whether claims and volumes agree.
func (n *node) disturb(random *rand.Rand, mounts map[string]int) {
	name := func() string { return fmt.Sprint(random.IntN(3)) }
	claim, volume := testClaim(name()), testVolume(name())
	claim.Spec.VolumeName, volume.Spec.ClaimRef, volume.Spec.CSI.Driver = name(), testVolume(name()).Spec.ClaimRef, name()
	object := []fakeapi.Object{
		claim, volume, testDriver(name(), storagev1.FileFSGroupPolicy),
		testPod(name(), corev1.PodPending, name(), name()), testPod(name(), corev1.PodRunning, name()),
	}[random.IntN(5)]
	switch choice := random.IntN(8); {
	case choice == 0:
		n.Follow(volume.Name)
		mounts[volume.Name]++
	case choice <= 2 && mounts[volume.Name] > 0:
		n.Unfollow(volume.Name)
		if mounts[volume.Name]--; mounts[volume.Name] == 0 {
			delete(mounts, volume.Name)
		}
	case choice == 3:
		n.api.Delete(object)
	default:
		n.api.Put(object)
	}
}

// mounted describes all that the Cache says of each mounted volume.
func (n *node) mounted(mounts map[string]int) map[string]string {
	described := map[string]string{}
	for name := range mounts {
		volume, err := n.Volume(name)
		described[name] = fmt.Sprint(volume, err)
		if err == nil {
			claim, err := n.Claim(NewPod(testPod("", "", volume.Claim.Name)), volume)
			described[name] += fmt.Sprint(claim, err, n.DriverPolicy(volume.Driver))
		}
	}
	return described
}

func (n *node) followed() sets.Set[string] {
	n.mu.Lock()
	defer n.mu.Unlock()
	followed := sets.New[string]()
	for name := range n.volumes {
		followed.Insert("volume " + name)
	}
	for name := range n.claims {
		followed.Insert("claim " + name.Name)
	}
	return followed
}

func (n *node) needed(mounts map[string]int) sets.Set[string] {
	mounted, ahead := sets.New[string](), sets.New[string]()
	for name := range mounts {
		mounted.Insert("volume " + name)
		if volume := fakeapi.Get[*corev1.PersistentVolume](n.api, "", name); volume != nil {
			mounted.Insert("claim " + volume.Spec.ClaimRef.Name)
		}
	}
	for _, pod := range fakeapi.List[*corev1.Pod](n.api) {
		for _, used := range pod.Spec.Volumes {
			if pod.Status.Phase == corev1.PodPending && !mounted.Has("claim "+used.Name) {
				ahead.Insert("claim " + used.Name)
				if claim := fakeapi.Get[*corev1.PersistentVolumeClaim](n.api, "team", used.Name); claim != nil {
					ahead.Insert("volume " + claim.Spec.VolumeName)
				}
			}
		}
	}
	return mounted.Union(ahead)
}
