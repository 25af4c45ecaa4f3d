//go:build linux && e2e

package stocknode

import (
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/starts"
)

func TestFirstInstructionOnNFS(t *testing.T) {
	t.Parallel()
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
			if !scenario.short {
				harness.Long(t)
			}
			t.Parallel()
			c := harness.New(t)
			scenario.play(&starts.Site{Cluster: c, T: t, NodeNames: []string{harness.Guest}, NewVolume: func(tree ...string) *harness.Volume {
				return c.Provision(harness.VolumeSpec{Store: harness.NFS42, Tree: tree})
			}})
		})
	}
}
