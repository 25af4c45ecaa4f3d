//go:build linux && e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// matrixCell is one volume of TestAgentActsExactlyWhereKubeletDoesNot.
type matrixCell struct {
	driver, fsType string
	modes          []corev1.PersistentVolumeAccessMode
	readOnly       readOnlyPlace
}

// readOnlyPlace is where a volume is said to be read-only.
type readOnlyPlace string

const (
	nowhere  readOnlyPlace = "nowhere"
	onClaim  readOnlyPlace = "claim"
	onMount  readOnlyPlace = "mount"
	onVolume readOnlyPlace = "volume"
)

func matrixCells(driver string) (cells []matrixCell) {
	for _, modes := range [][]corev1.PersistentVolumeAccessMode{
		{corev1.ReadWriteOnce}, {corev1.ReadWriteOncePod}, {corev1.ReadOnlyMany}, {corev1.ReadWriteMany},
		{corev1.ReadWriteMany, corev1.ReadWriteOnce}, {corev1.ReadWriteMany, corev1.ReadOnlyMany},
	} {
		for _, readOnly := range []readOnlyPlace{nowhere, onClaim} {
			cells = append(cells, matrixCell{driver, "", modes, readOnly}, matrixCell{driver, "ext4", modes, readOnly})
		}
	}
	// Kubelet does not look at these two.
	for _, readOnly := range []readOnlyPlace{onMount, onVolume} {
		for _, mode := range []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce, corev1.ReadWriteMany} {
			cells = append(cells, matrixCell{driver, "ext4", []corev1.PersistentVolumeAccessMode{mode}, readOnly})
		}
	}
	return cells
}

// Kubelet opens a private file and the agent does not, so the file tells who walked.
func (cell matrixCell) volume() harness.VolumeSpec {
	spec := harness.VolumeSpec{Driver: cell.driver, FSType: cell.fsType, Modes: cell.modes, Tree: []string{"witness 0600 1000:1000"}}
	if cell.readOnly == onVolume {
		spec.EditPV = func(pv *corev1.PersistentVolume) {
			pv.Spec.CSI.ReadOnly, pv.Annotations[policy.AnnotationEnabled] = true, "true"
		}
	}
	return spec
}

// wantState knows nothing of kubelet's rules but what kubelet was seen to do.
func (cell matrixCell) wantState(kubeletWalked bool) policy.State {
	switch {
	case cell.readOnly != nowhere:
		return policy.ReadOnly
	case kubeletWalked && !slices.Contains(cell.modes, corev1.ReadWriteMany):
		return policy.LeftToKubelet
	case cell.driver == harness.NoneDriver:
		return policy.LeftToDriver
	case !slices.Contains(cell.modes, corev1.ReadWriteMany):
		return policy.NotShared
	default:
		return policy.UpToDate
	}
}

func TestAgentActsExactlyWhereKubeletDoesNot(t *testing.T) {
	t.Parallel()
	for i, driver := range []string{harness.AbsentDriver, harness.DefaultDriver, harness.FileDriver, harness.NoneDriver} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			checkMatrix(t, fmt.Sprint("node", 1+i%3), matrixCells(driver))
		})
	}
}

func checkMatrix(t *testing.T, node string, cells []matrixCell) {
	c := harness.New(t)
	var specs []harness.VolumeSpec
	for _, cell := range cells {
		specs = append(specs, cell.volume())
	}
	var mounts []harness.Mount
	for i, v := range c.Volumes(specs...) {
		mounts = append(mounts, harness.Mount{
			Volume: v, Path: "/" + v.Claim, ReadOnly: cells[i].readOnly == onMount, ReadOnlyClaim: cells[i].readOnly == onClaim,
		})
	}

	// Once a container runs, kubelet has done all that it will.
	pod := c.Run(harness.PodSpec{Node: node, FSGroup: 100, Mounts: mounts})

	// The agent may hear of that container a moment later, and until then leaves a shared volume to kubelet.
	isShared := map[string]bool{}
	for i, cell := range cells {
		isShared[mounts[i].Volume.Claim] = slices.Contains(cell.modes, corev1.ReadWriteMany)
	}
	states := map[string]policy.State{}
	c.Eventually("a verdict on every volume", func() error {
		scopes, err := pod.Scopes()
		for _, scope := range scopes {
			states[scope.Claim] = scope.State
			awaitsKubelet := scope.State == policy.LeftToKubelet && isShared[scope.Claim]
			if awaitsKubelet || scope.State == policy.Pending || scope.State == policy.Fixing {
				return fmt.Errorf("%+v", scope)
			}
		}
		return harness.Unless(len(scopes) == len(cells), "there are %d of %d (%v)", len(scopes), len(cells), err)
	})
	var byAgent []*harness.Volume
	for i, cell := range cells {
		v := mounts[i].Volume
		kubeletWalked := v.Stat("witness") != "0600 1000:1000"
		want, wantTop := cell.wantState(kubeletWalked), "0750 0:0"
		if kubeletWalked || want == policy.UpToDate {
			wantTop = "2770 0:100"
		}
		if got, top := states[v.Claim], v.Stat("/"); got != want || top != wantTop {
			t.Errorf("%+v: kubelet walked: %t; got %s and %s, want %s and %s", cell, kubeletWalked, got, top, want, wantTop)
		}
		if want == policy.UpToDate && !kubeletWalked {
			byAgent = append(byAgent, v)
		}
	}
	for _, v := range byAgent {
		pod.AwaitEventAbout("Fixed", v)
	}
	if events := pod.Events(); len(events)-len(events.Reason("NoAccess"))-len(events.Reason("Fixing")) != len(byAgent) {
		t.Errorf("want Events for the %d volumes that the agent fixed, and else only for those that deny the pod; got %s", len(byAgent), events)
	}
}

// As in kubernetes-sigs/gcp-filestore-csi-driver#786.
func TestLiveCSIDriverDecidesWhoWalks(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const private, openedByKubelet = "witness 0600 1000:1000", "witness 0660 1000:100"
	v := c.Volumes(
		harness.VolumeSpec{Driver: harness.DefaultDriver, Tree: []string{private}},
		harness.VolumeSpec{Driver: harness.FileDriver, Tree: []string{private}},
		harness.VolumeSpec{Driver: harness.AbsentDriver, Tree: []string{private}},
	)

	pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: harness.MountAll(v...)})

	for i, witness := range []string{private, openedByKubelet, private} {
		pod.AwaitState(v[i], policy.UpToDate)
		pod.Can("touch /" + v[i].Claim + "/x")
		v[i].WantTree("/ 2770 0:100", "x 0644 1000:100", witness)
	}
}

func TestNobodyWalksForADriverThatAppliesTheGroupItself(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	driver := c.AddDriver(harness.DriverSpec{Name: "smb.csi.k8s.io", Policy: storagev1.FileFSGroupPolicy, MountGroup: true})
	data := c.Volume(harness.VolumeSpec{Driver: driver, Tree: []string{"witness 0644 0:0"}})

	pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})

	pod.AwaitState(data, policy.LeftToDriver)
	data.WantTree("/ 2775 0:100", "witness 0644 0:0")
}

func TestRuleKubeletDoesWhatKubeletDoesToATwin(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	tree := []string{
		"/ 0711 7:7", "ann 0755 1000:1000", "ann/.ssh 0700 1000:1000", "ann/.ssh/id 0600 1000:1000",
		"pg 0700 26:26", "pg/PG_VERSION 0600 26:26", "team 2770 0:500", "team/plan 0460 5:500", "tmp/ 1777 0:0",
		"setuid 4755 1000:1000", "setgid 2755 1000:1000", "odd \xff\n name 0644 0:0",
		"link -> ann 1000:1000", "dangling -> /nowhere 0:0",
	}
	for mode := 0; mode <= 0o7777; mode += 0o53 {
		tree = append(tree, fmt.Sprintf("modes/file-%o %04o 1000:7", mode, mode), fmt.Sprintf("modes/dir-%o/ %04o 1000:7", mode, mode))
	}
	twins := c.Volumes(harness.VolumeSpec{Driver: harness.FileDriver, Tree: tree}, harness.VolumeSpec{Tree: tree})
	for _, twin := range twins {
		for name, kind := range map[string]uint32{"fifo": syscall.S_IFIFO, "socket": syscall.S_IFSOCK, "device": syscall.S_IFCHR} {
			c.Must(syscall.Mknod(filepath.Join(twin.Dir, name), kind|0o600, 0))
		}
		c.Must(os.Link(filepath.Join(twin.Dir, "team/plan"), filepath.Join(twin.Dir, "hardlink")))
	}
	byKubelet, byAgent := twins[0], twins[1]
	byAgent.AnnotatePV(policy.AnnotationRule, "Kubelet")
	byAgent.AnnotatePV(policy.AnnotationGroup, "100") // Kubelet takes a volume from any group.

	pod := c.Run(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{byKubelet.At("/a"), byAgent.At("/b")}})

	pod.AwaitEvent("Fixed")
	if key := byKubelet.Stat("ann/.ssh/id"); key != "0660 1000:100" {
		t.Fatalf("kubelet did not walk its twin: the key is %s", key)
	}
	byAgent.WantTree(byKubelet.Tree()...)
}
