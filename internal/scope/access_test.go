//go:build linux

package scope

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Allocations stand for the work, most of which is to try the remedies.
func TestAlikePodsShareOneJudgement(t *testing.T) {
	s, request := &state{}, requestFor("team", "data", "")
	s.top.seenAt, s.top.Top = time.Unix(1, 0), perms.Top{Attrs: perms.Attrs{Mode: 0o755}, IsDir: true, HoldsData: true}
	request.Volume.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	work := func(users uint32) float64 {
		var pods []*pod
		for i := range uint32(100) {
			name, user := fmt.Sprint("p", i), new(1000+i%users)
			request.Pod = &cluster.Pod{Name: name, UID: types.UID(name), Mounts: []cluster.ClaimMount{{Claim: "data", User: user, Group: user}}}
			pods = append(pods, newPod(s, inventory.PodMount{Request: request}))
		}
		return testing.AllocsPerRun(1, func() {
			for _, p := range pods {
				p.access = access{}
			}
			judgeAccess(s, pods)
			if last := pods[len(pods)-1].access; last.State != policy.NoAccess {
				t.Errorf("the last pod is told %+v", last.Notice)
			}
		})
	}
	if alike, distinct := work(1), work(100); alike > distinct/4 {
		t.Errorf("a hundred alike pods take %.0f allocations, and a hundred users %.0f", alike, distinct)
	}
}
