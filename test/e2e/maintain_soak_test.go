//go:build linux && soak

package e2e

import (
	"fmt"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/programs"
)

func TestSoakProgramsEndAsTheyDoWithoutMaintain(t *testing.T) {
	c := harness.New(t)
	data, plain := maintainedVolume(c, harness.CephFS), c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: []string{"/ 2770 0:100"}})
	pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.At("/data"), plain.At("/plain")}, Edit: c.WithPrograms()})
	pod.AwaitState(data, policy.UpToDate)
	pod.Can("touch /data/first")
	data.AwaitStat("first", "0664 1000:100")

	for i, program := range programs.All() {
		runIn := func(volume string) error {
			_, err := pod.Exec(fmt.Sprintf("cd %s; mkdir %d; cd %[2]d\n%s", volume, i, program.Script))
			return err
		}
		if err := runIn("/plain"); err != nil {
			t.Errorf("%s fails without maintain: %v", program.Name, err)
		} else if err := runIn("/data"); err != nil {
			t.Errorf("%s fails only with maintain: %v", program.Name, err)
		}
	}
	// A clone's objects are hard links, which are left.
	eventuallyCan(c, pod, `test -z "$(find /data -type f -links 1 -perm -204 ! -perm -020)"`)
}
