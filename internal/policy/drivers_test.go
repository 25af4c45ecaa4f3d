package policy

import (
	"slices"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

func handle(name string) edit { return func(s *scene) { s.Volume.Handle = name } }

func attribute(key, value string) edit {
	return func(s *scene) { s.Volume.Attributes = map[string]string{key: value} }
}

func mountOptions(options ...string) edit { return func(s *scene) { s.Volume.MountOptions = options } }

func TestDriversHabits(t *testing.T) {
	efs, seaweed, trident := driver("efs.csi.aws.com"), driver("seaweedfs-csi-driver"), driver("csi.trident.netapp.io")
	inTree, csiNFS := driver(cluster.NFSDriver), driver("nfs.csi.k8s.io")
	accessPoint := handle("fs-1::fsap-2")
	juiceFS, scale := driver("csi.juicefs.com"), driver("spectrumscale.csi.ibm.com")
	marked := func(name string) edit {
		return func(s *scene) { s.Claim.OtherAnnotations = []string{"trident.netapp.io/" + name} }
	}
	imported, byOption := marked("importOriginalName"), mountOptions("tls,AccessPoint=fsap-2")
	for name, c := range map[string]struct {
		edits []edit
		want  State
		cause string
	}{
		"an access point":                     {[]edit{efs, accessPoint, top(0o700, 50001, 50001), data}, LeftToDriver, "identity"},
		"an access point, pinned":             {[]edit{efs, accessPoint, onClaim("group", "5")}, LeftToDriver, "identity"},
		"an access point, taken over":         {[]edit{efs, accessPoint, takeOver}, LeftToDriver, "identity"},
		"an access point that kubelet walks":  {[]edit{efs, accessPoint, driverPolicy(storagev1.FileFSGroupPolicy)}, LeftToKubelet, ""},
		"a static access point":               {[]edit{efs, accessPoint, static}, LeftToDriver, "identity"},
		"a static access point, taken over":   {[]edit{efs, accessPoint, static, takeOver}, Fixing, ""},
		"EFS without an access point":         {[]edit{efs, handle("fs-1:/fsap-notes"), static}, Fixing, ""},
		"the same handle from another driver": {[]edit{accessPoint}, Fixing, ""},

		"an access point in the mount options": {[]edit{efs, handle("fs-1"), byOption, static, top(0o750, 50001, 50001), data}, LeftToDriver, "identity"},
		"the same, taken over":                 {[]edit{efs, handle("fs-1"), byOption, static, takeOver}, Fixing, ""},
		"an access point of S3 Files":          {[]edit{efs, handle("s3files:fs-1::fsap-2")}, LeftToDriver, "identity"},
		"S3 Files without one":                 {[]edit{efs, handle("s3files:fs-1:/data"), static}, Fixing, ""},
		"a directory named like one":           {[]edit{efs, handle("fs-1:fsap-notes"), static}, Fixing, ""},

		"a claim of another namespace's volume": {[]edit{trident, marked("shareFromPVC"), data}, NeedsConsent, "namespaces share"},
		"the claim that shares it":              {[]edit{trident, marked("shareToNamespace"), data}, NeedsConsent, "namespaces share"},
		"a clone":                               {[]edit{trident, marked("cloneFromPVC"), data}, Fixing, ""},
		"Trident's mark under another driver":   {[]edit{marked("shareFromPVC"), data}, Fixing, ""},

		"Storage Scale":       {[]edit{scale, attribute("existingvolume", "no"), data}, Fixing, ""},
		"an existing fileset": {[]edit{scale, attribute("existingvolume", "yes"), data}, NeedsConsent, "an existing fileset"},
		"a cache volume":      {[]edit{scale, attribute("volumetype", "Cache"), data}, NeedsConsent, "a cache"},

		"JuiceFS":                           {[]edit{juiceFS, attribute("subpath", "pv"), data}, Fixing, ""},
		"JuiceFS's pathPattern":             {[]edit{juiceFS, attribute("subpath", "team-data"), data}, NeedsConsent, "reuse an existing directory"},
		"a pathPattern that gives the root": {[]edit{juiceFS, attribute("subpath", ""), data}, NeedsConsent, "reuse an existing directory"},

		"SeaweedFS":             {[]edit{seaweed, top(0o777, 0, 0), data}, LeftToDriver, "forgets"},
		"SeaweedFS, pinned":     {[]edit{seaweed, top(0o777, 0, 0), data, onClaim("group", "100")}, Fixing, ""},
		"SeaweedFS, taken over": {[]edit{seaweed, top(0o777, 0, 0), data, takeOver}, Fixing, ""},

		"Trident":                          {[]edit{trident, data}, Fixing, ""},
		"an import":                        {[]edit{trident, imported, data}, NeedsConsent, "an imported volume"},
		"an import, on the claim's word":   {[]edit{trident, imported, data, onClaim("enabled", "true")}, NeedsConsent, ""},
		"an import, pinned by its claim":   {[]edit{trident, imported, top(0o2770, 0, 200), onClaim("group", "100")}, GroupConflict, ""},
		"an import, with consent":          {[]edit{trident, imported, data, onVolume("enabled", "true")}, Fixing, ""},
		"a directory named for its volume": {[]edit{inTree, handle("server:/team-data-pv"), data}, Fixing, ""},
		"a pathPattern":                    {[]edit{inTree, handle("server:/team/data"), data}, NeedsConsent, "reuse an existing directory"},
		"a pathPattern, and empty":         {[]edit{inTree, handle("server:/team/data")}, Fixing, ""},
		"csi-driver-nfs":                   {[]edit{csiNFS, attribute("subdir", "pv"), data}, Fixing, ""},
		"a subDir":                         {[]edit{csiNFS, attribute("subdir", "team/data"), data}, NeedsConsent, "reuse an existing directory"},
	} {
		if got := newScene(c.edits...).decide(); got.State != c.want || !strings.Contains(got.Cause, c.cause) {
			t.Errorf("%s: got %s (%s), want %s (%s)", name, got.State, got.Cause, c.want, c.cause)
		}
	}
}

func TestStorageID(t *testing.T) {
	fsx := driver("fsx.csi.aws.com")
	id := func(edits ...edit) string { return newScene(edits...).StorageID("fs-1") }
	if got := id(attribute("mountname", "fsx/a"), mountOptions("x=y")); got != "fs-1" {
		t.Errorf("another driver's handle became %q", got)
	}
	for name, c := range map[string]struct {
		a, b edit
		same bool
	}{
		"two mount names":         {attribute("mountname", "fsx/a"), attribute("mountname", "fsx/b"), false},
		"a trailing slash":        {attribute("mountname", "fsx/a"), attribute("mountname", "fsx/a/"), true},
		"two options":             {mountOptions("dir=a"), mountOptions("dir=b"), false},
		"options in other orders": {mountOptions("dir=a", "x=y"), mountOptions("x=y,dir=a"), true},
		"a flag":                  {mountOptions("dir=a"), mountOptions("flock,dir=a"), true},
	} {
		if a, b := id(fsx, c.a), id(fsx, c.b); (a == b) != c.same {
			t.Errorf("%s: got %q and %q", name, a, b)
		}
	}
}

func TestWhereAnEFSVolumeLies(t *testing.T) {
	for want, ways := range map[string][][]edit{
		"fs-1:/": {{handle("fs-1")}, {handle("fs-1::")}, {handle("efs:fs-1")}, {handle("s3files:fs-1")}},
		"fs-1:/a": {
			{handle("fs-1:/a:")}, {handle("s3files:fs-1:a")},
			{handle("fs-1"), attribute("path", "/a")}, {handle("fs-1:/a"), attribute("path", "/b")},
		},
		// Neither is the file system's root, and each access point is storage of its own.
		"efs.csi.aws.com fs-1::fsap-2:/": {{handle("fs-1::fsap-2")}, {handle("fs-1::fsap-2"), mountOptions("accesspoint=fsap-2")}},
		"efs.csi.aws.com fs-1 fsap-3:/":  {{handle("fs-1"), mountOptions("accesspoint=fsap-3")}},
	} {
		for _, edits := range ways {
			volume := newScene(append(edits, driver("efs.csi.aws.com"))...).Volume
			if got := LocationOf(volume).String(); got != want {
				t.Errorf("%s with %v and %q: got %s, want %s", volume.Handle, volume.Attributes, volume.MountOptions, got, want)
			}
		}
	}
}

func TestJuiceFSsOwnNamesAreSkippedOnlyInItsRoot(t *testing.T) {
	juiceFS := driver("csi.juicefs.com")
	for name, c := range map[string]struct {
		edits []edit
		want  bool
	}{
		"its root":       {[]edit{juiceFS}, true},
		"a subPath":      {[]edit{juiceFS, subPath("ann")}, false},
		"another driver": {nil, false},
	} {
		target := newScene(c.edits...).decide().Target
		if slices.Contains(target.ExcludeAtTop, ".config") != c.want || target.Excludes(".config") || target.Validate() != nil {
			t.Errorf("%s: got %+v", name, target)
		}
	}
	if got := newScene(juiceFS, subPath(".trash/today")).decide(); got.State != Disabled {
		t.Errorf("a subPath in the trash: got %+v", got.Verdict)
	}
	if got := newScene(juiceFS, subPath("ann/.config")).decide(); got.State != Fixing {
		t.Errorf("a subPath in a home: got %+v", got.Verdict)
	}
}

func TestIDMappingIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		edits             []edit
		named, usualCures bool
	}{
		"an ordinary group": {[]edit{top(0o2770, 0, 200)}, false, true},
		"perhaps nobody":    {[]edit{top(0o2770, 65534, 65534)}, true, true},
		"perhaps RHEL's":    {[]edit{top(0o755, 0, 99), data}, true, true},
		"private":           {[]edit{top(0o700, 65534, 0), private}, true, true},
		"no pod's group":    {[]edit{top(0o2770, 0, 4294967294)}, true, false},
	} {
		got := newScene(c.edits...).decide()
		if strings.Contains(got.Cause, "ID mapping") != c.named || strings.Contains(got.remedies(), "idmapd.conf") != c.named ||
			strings.Contains(got.remedies(), "kubectl annotate") != c.usualCures {
			t.Errorf("%s: got %+v", name, got.Verdict)
		}
	}
}
