//go:build linux && e2e

package stocknode

import (
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/starts"
)

// The long scenarios run alone. Beside a large tree's pass, the guest's one emulated processor can
// stall the agent for 2 s, after which containerd drops the gate and starts the container.
func TestFirstInstructionOnNFS(t *testing.T) {
	for _, scenario := range []struct {
		name  string
		short bool
		play  func(*starts.Site)
	}{
		{"JobOnExistingData", true, func(s *starts.Site) { s.JobOnExistingData(300) }},
		{"SuccessiveJobs", false, func(s *starts.Site) { s.SuccessiveJobs(3, 0) }},
		{"AfterRootInitContainer", true, (*starts.Site).AfterRootInitContainer},
		{"AfterRootJob", false, (*starts.Site).AfterRootJob},
		{"DeepFilesInASmallTree", false, (*starts.Site).DeepFilesInASmallTree},
		{"DeepFilesInALargeTree", false, func(s *starts.Site) { s.DeepFilesInALargeTree(starts.JustOverACheck) }},
		{"TeammatesFilesInALargeTree", false, func(s *starts.Site) { s.TeammatesFilesInALargeTree(starts.JustOverACheck, 2, 0) }},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			if scenario.short {
				t.Parallel()
			} else {
				harness.Long(t)
			}
			c := harness.New(t)
			scenario.play(&starts.Site{Cluster: c, T: t, NodeNames: []string{harness.Guest}, NewVolume: func(tree ...string) *harness.Volume {
				return c.Provision(harness.VolumeSpec{Store: harness.NFS42, Tree: tree})
			}})
		})
	}
}
