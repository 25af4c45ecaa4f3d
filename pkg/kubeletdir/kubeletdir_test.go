//go:build linux

package kubeletdir

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/mounts"
)

func paths() map[string]Place {
	return map[string]Place{
		"u/volumes/kubernetes.io~csi/pv/mount": {Kind: CSI, PodUID: "u", Volume: "pv"},
		"u/volumes/kubernetes.io~nfs/pv":       {Kind: NFS, PodUID: "u", Volume: "pv"},
		"u/volume-subpaths/pv/main/12":         {Kind: SubPath, PodUID: "u", Volume: "pv", Container: "main", Index: 12},

		"u/volumes/kubernetes.io~csi/pv":              {},
		"u/volumes/kubernetes.io~csi/pv/mount/nested": {},
		"u/volumes/kubernetes.io~nfs/pv/mount":        {},
		"u/volumes/kubernetes.io~secret/token":        {},
		"u/volume-subpaths/pv/main/01":                {},
		"u/volume-subpaths/pv/main/-1":                {},
		"../volumes/kubernetes.io~nfs/pv":             {},
		"u/volumes/kubernetes.io~csi/../mount":        {},
		"/volumes/kubernetes.io~nfs/pv":               {},
	}
}

func TestParse(t *testing.T) {
	for path, want := range paths() {
		if got, ok := parse(path); got != want || ok != (want != Place{}) {
			t.Errorf("parse(%q) = %+v, %v; want %+v", path, got, ok, want)
		}
	}
}

func TestParseHostPathKeepsToThePodsOwnDirectory(t *testing.T) {
	const path = "/var/lib/k0s/kubelet/pods/u/volumes/kubernetes.io~csi/pv/mount"
	if got, _ := ParseHostPath(path, "u"); got != (Place{Kind: CSI, PodUID: "u", Volume: "pv"}) {
		t.Errorf("got %+v", got)
	}
	if got, ok := ParseHostPath(path, "other"); ok {
		t.Errorf("another pod's path gives %+v", got)
	}
}

// FuzzParse checks that a place has exactly one spelling, and that it stays in the directory.
func FuzzParse(f *testing.F) {
	for path := range paths() {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		place, ok := parse(path)
		if !ok {
			return
		}
		spelt := map[Kind]string{
			CSI:     filepath.Join(place.PodUID, "volumes/kubernetes.io~csi", place.Volume, "mount"),
			NFS:     filepath.Join(place.PodUID, "volumes/kubernetes.io~nfs", place.Volume),
			SubPath: filepath.Join(place.PodUID, "volume-subpaths", place.Volume, place.Container, fmt.Sprint(place.Index)),
		}[place.Kind]
		if spelt != path || !filepath.IsLocal(spelt) {
			t.Errorf("%q is read as %q", path, spelt)
		}
		if onHost, ok := ParseHostPath("/pods/"+path, place.PodUID); ok && onHost != place {
			t.Errorf("%q is %+v, but %+v on the host", path, place, onHost)
		}
	})
}

func TestScanTellsWhereASubPathIs(t *testing.T) {
	const csi, nfs, sub = "/pods/u/volumes/kubernetes.io~csi/pv/mount", "/pods/u/volumes/kubernetes.io~nfs/pv", "/pods/u/volume-subpaths/pv/main/0"
	for name, test := range map[string]struct {
		whole, sub mounts.Mount
		want       string
	}{
		"in the root field":      {mounts.Mount{Point: csi, Root: "/vol"}, mounts.Mount{Root: "/vol/logs/a b"}, "logs/a b"},
		"of a whole file system": {mounts.Mount{Point: csi, Root: "/"}, mounts.Mount{Root: "/logs"}, "logs"},
		"in the source on NFS": {
			mounts.Mount{Point: nfs, Root: "/", Source: "server:/vol"}, mounts.Mount{Root: "/", Source: "server:/vol/logs/test"}, "logs/test",
		},
		"the root itself":        {mounts.Mount{Point: csi, Root: "/"}, mounts.Mount{Root: "/"}, ""},
		"beside the volume":      {mounts.Mount{Point: csi, Root: "/vol"}, mounts.Mount{Root: "/volume/x"}, "()/volume/x"},
		"on another file system": {mounts.Mount{Point: csi, Root: "/"}, mounts.Mount{Device: 9, Source: "dev", Root: "/x"}, "(dev)/x"},
		"deleted":                {mounts.Mount{Point: csi, Root: "/"}, mounts.Mount{Root: "/logs//deleted"}, "absent"},
		"of an emptyDir":         {mounts.Mount{Point: "/pods/u/volumes/kubernetes.io~empty-dir/pv"}, mounts.Mount{Root: "/x"}, "absent"},
	} {
		test.sub.Point = sub
		found := Scan("/pods", mounts.Table{Mounts: map[string]mounts.Mount{test.whole.Point: test.whole, sub: test.sub}})
		got := "absent"
		if mount, ok := found[Place{Kind: SubPath, PodUID: "u", Volume: "pv", Container: "main"}]; ok {
			got = mount.Within()
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

const record = `{"driverName":"test.csi.example","specVolID":"pv","volumeHandle":"h1","volumeLifecycleMode":"Persistent"}`

func TestReadVolumeData(t *testing.T) {
	dir := t.TempDir()
	if _, err := ReadVolumeData(dir); err == nil || !strings.Contains(err.Error(), "vol_data.json") {
		t.Errorf("a missing file gives %v", err)
	}
	for content, want := range map[string]string{
		record: "{test.csi.example h1 false} <nil>",
		strings.Replace(record, "Persistent", "Ephemeral", 1): "{test.csi.example h1 true} <nil>",
		strings.Replace(record, "Persistent", "", 1):          "neither Persistent nor Ephemeral",
		"":          "vol_data.json: the file is empty",
		record[:30]: "vol_data.json: unexpected end",
		"null":      "volumeHandle is missing",
	} {
		must(t, os.WriteFile(filepath.Join(dir, "vol_data.json"), []byte(content), 0o600))
		if got := fmt.Sprint(ReadVolumeData(dir)); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", content, got, want)
		}
	}
}

// FuzzVolumeData checks that a half-written record is never taken for a whole one.
func FuzzVolumeData(f *testing.F) {
	f.Add([]byte(record), uint16(40))
	f.Fuzz(func(t *testing.T, content []byte, cut uint16) {
		data, err := parseVolumeData(content)
		if err != nil {
			return
		}
		if data.Driver == "" || data.Handle == "" || !json.Valid(content) {
			t.Errorf("%q is accepted as %+v", content, data)
		}
		if part, err := parseVolumeData(content[:int(cut)%len(content)]); err == nil && part != data {
			t.Errorf("a part of %q is accepted as %+v", content, part)
		}
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
