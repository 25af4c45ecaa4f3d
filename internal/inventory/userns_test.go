//go:build linux

package inventory

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

func TestKubeletTellsHowManyIDsAPodHas(t *testing.T) {
	dir := &PodsDir{Path: t.TempDir()}
	inventory := &Inventory{config: Config{Kubelet: dir}}
	want := func(when string, pod cluster.Pod, count uint32) {
		t.Helper()
		if got := inventory.withMappedIDs(&pod).MappedIDs; got != count {
			t.Errorf("%s: got %d, want %d", when, got, count)
		}
	}
	first := cluster.Pod{UID: "first", MappedIDs: cluster.DefaultMappedIDs}
	want("before kubelet has written any", first, 65536)

	const ranges = `[{"hostId":262144,"containerId":0,"length":131072}]`
	if err := os.Mkdir(filepath.Join(dir.Path, "first"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir.Path, "first", "userns"), []byte(`{"uidMappings":`+ranges+`,"gidMappings":`+ranges+`}`), 0o600); err != nil {
		t.Fatal(err)
	}
	want("once it has", first, 131072)
	want("for the next pod", cluster.Pod{UID: "next", MappedIDs: cluster.DefaultMappedIDs}, 131072)
	want("with the host's users", cluster.Pod{UID: "other"}, 0)
}
