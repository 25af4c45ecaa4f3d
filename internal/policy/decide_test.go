package policy

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// scene is a pod with fsGroup 100 on a new, dynamic ReadWriteMany volume, until edits change it.
type scene struct {
	Request
	top Observation
}

type edit func(*scene)

func newScene(edits ...edit) *scene {
	s := &scene{
		Request: Request{
			Settings: new(config.Default()),
			Pod: &cluster.Pod{
				Namespace: "team", FSGroup: new(uint32(100)), Groups: []uint32{100},
				Mounts: []cluster.ClaimMount{{Claim: "data", User: new(uint32(1000))}},
			},
			Claim: &cluster.Claim{Namespace: "team", Name: "data", Annotations: map[string]string{}},
			Volume: &cluster.Volume{
				Name: "pv", Driver: "Some.CSI", Annotations: map[string]string{},
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany},
			},
			DriverPolicy: cluster.DriverPolicy(nil),
		},
		top: Observation{Top: perms.Top{IsDir: true, Attrs: perms.Attrs{Mode: 0o750}}},
	}
	for _, change := range edits {
		change(s)
	}
	return s
}

func (s *scene) decide() Decision { return Decide(s.Request, &s.top) }

func (v Verdict) remedies() string { return v.Remedy + "\n" + v.More }

func top(mode perms.Mode, uid, gid uint32) edit {
	return func(s *scene) { s.top.Attrs = perms.Attrs{Mode: mode, UID: uid, GID: gid} }
}

func onClaim(key, value string) edit {
	return func(s *scene) { s.Claim.Annotations[cluster.AnnotationPrefix+key] = value }
}

func onVolume(key, value string) edit {
	return func(s *scene) { s.Volume.Annotations[cluster.AnnotationPrefix+key] = value }
}

func modes(modes ...corev1.PersistentVolumeAccessMode) edit {
	return func(s *scene) { s.Volume.AccessModes = modes }
}

func driver(name string) edit                     { return func(s *scene) { s.Volume.Driver = name } }
func driverPolicy(p storagev1.FSGroupPolicy) edit { return func(s *scene) { s.DriverPolicy = p } }
func mode(m config.Mode) edit                     { return func(s *scene) { s.Settings.Mode = m } }
func subPath(path string) edit                    { return func(s *scene) { s.SubPath = path } }
func volumeGroup(gid uint32) edit                 { return func(s *scene) { s.top.VolumeGroup = gid } }

func data(s *scene)      { s.top.HoldsData = true }
func private(s *scene)   { s.top.HoldsData, s.top.Private = true, true }
func static(s *scene)    { s.Volume.Static = true }
func ext4(s *scene)      { s.Volume.FSType = "ext4" }
func noFSGroup(s *scene) { s.Pod.FSGroup, s.Pod.Groups = nil, nil }
func rescan(s *scene)    { s.Rescan = true }
func takeOver(s *scene)  { s.Settings.TakeOverDrivers = []string{strings.ToLower(s.Volume.Driver)} }

func TestAReadOnlyVolumeIsNotSaidToStopThePod(t *testing.T) {
	got := newScene(func(s *scene) { s.Volume.ReadOnly = true }).decide().Cause
	if want := "the PersistentVolume is marked readOnly"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDecide(t *testing.T) {
	const (
		rwo, rwx   = corev1.ReadWriteOnce, corev1.ReadWriteMany
		file, none = storagev1.FileFSGroupPolicy, storagev1.NoneFSGroupPolicy
	)
	for want, cases := range map[State]map[string][]edit{
		Disabled: {
			"by the claim":                          {onClaim("enabled", "false")},
			"by the claim, whatever the volume":     {static, onVolume("enabled", "true"), onClaim("enabled", " False ")},
			"by the volume, whatever the claim":     {onVolume("enabled", "false"), onClaim("enabled", "true")},
			"in other letter case":                  {onClaim("Enabled", "FALSE")},
			"before a bad annotation":               {onClaim("enabled", "false"), onClaim("group", "x")},
			"by namespace":                          {func(s *scene) { s.Settings.IgnoreNamespaces = []string{"team"} }},
			"by driver":                             {func(s *scene) { s.Settings.IgnoreDrivers = []string{"some.csi"} }},
			"not opted in":                          {mode(config.ModeOptIn)},
			"a claim cannot opt a static one in":    {mode(config.ModeOptIn), static, onClaim("enabled", "true")},
			"a single file":                         {subPath("f"), func(s *scene) { s.top.IsDir = false }},
			"a subPath inside a snapshot directory": {subPath(".snapshot/hourly.1")},
		},
		InvalidAnnotation: {
			"a group name":             {onClaim("group", "users")},
			"a negative group":         {onVolume("group", "-1")},
			"a group too large":        {onClaim("group", "4294967295")},
			"an unknown rule":          {onVolume("rule", "all")},
			"a misspelt name":          {onClaim("enable", "false")},
			"misspelt, on a static PV": {static, onVolume("enabled", "true"), onClaim("enable", "false")},
			"a misspelt value":         {static, onClaim("enabled", "flase")},
			"twice, and at odds":       {onClaim("group", "1"), onClaim("Group", "2")},
		},
		ReadOnly: {
			"the mount":         {func(s *scene) { s.MountReadOnly = true }},
			"the volume":        {func(s *scene) { s.Volume.ReadOnly = true }},
			"every volumeMount": {func(s *scene) { s.Pod.Mounts[0].ReadOnly = true }},
		},
		NoGroup: {
			"no fsGroup":                         {noFSGroup},
			"a claim cannot pin a static volume": {noFSGroup, static, onClaim("group", "5")},
		},
		LeftToDriver: {
			"None":                 {driverPolicy(none)},
			"it applies the group": {driver("smb.csi.k8s.io"), driverPolicy(file)},
		},
		LeftToKubelet: {
			"File":                   {driverPolicy(file)},
			"File, even taken over":  {driverPolicy(file), takeOver},
			"ReadWriteOnce":          {modes(rwo), ext4},
			"ReadWriteOncePod":       {modes(corev1.ReadWriteOncePod), ext4},
			"both modes, and fsType": {modes(rwx, rwo), ext4},
		},
		NotShared: {
			"no fsType":             {modes(rwo)},
			"a pin, and no fsGroup": {modes(rwo), ext4, noFSGroup, onClaim("group", "5")},
			"ReadOnlyMany":          {modes(corev1.ReadOnlyMany), ext4},
		},
		UpToDate: {
			"finished":                 {top(0o2770, 0, 100), data},
			"for the pin":              {top(0o2775, 0, 5), onClaim("group", "5")},
			"for the volume's own pin": {top(0o2775, 0, 6), onClaim("group", "5"), onVolume("group", "6")},
			"for the group 0":          {top(0o2770, 0, 0), func(s *scene) { s.Pod.FSGroup = new(uint32(0)) }},
			"where ACLs cannot be had": {top(0o2770, 0, 100), onClaim("acl", "true"), func(s *scene) { s.top.DefaultACL = perms.ACLUnsupported }},
		},
		GroupConflict: {
			"finished by another group":         {top(0o2770, 0, 200)},
			"being walked by another group":     {top(0o770, 0, 200), data},
			"data that root's group can write":  {top(0o775, 0, 0), data},
			"an empty subPath of another group": {subPath("a"), top(0o2770, 0, 200), volumeGroup(300)},
			"a subPath with data":               {subPath("a"), top(0o2770, 0, 300), volumeGroup(300), data},
			"setgid, and someone's":             {top(0o2755, 5, 50)},
			"setgid, with data":                 {top(0o2755, 0, 50), data},
			"a user's, and closed to others":    {top(0o750, 1000, 1000), data},
			"under the rule Kubelet too":        {top(0o2770, 0, 200), onVolume("rule", "kubelet")},
		},
		Private: {
			"closed by root, with data":      {top(0o700, 0, 0), data},
			"closed by root after a pass":    {top(0o2700, 0, 100), data},
			"and maintained":                 {top(0o700, 0, 100), data, maintained},
			"a user's, for root's group":     {top(0o750, 1000, 0), data},
			"a user's, only to pass through": {top(0o711, 1000, 0), data},
			"a database":                     {private},
			"a claim cannot set the rule":    {private, onClaim("rule", "Kubelet")},
			"an extended ACL":                {func(s *scene) { s.top.ExtendedACL = true }},
			"a subPath into keys":            {subPath("ann/.ssh/more"), data},
			"a rescan, all the same":         {top(0o2770, 5, 100), private, rescan},
		},
		NeedsConsent: {
			"data":                           {static, data},
			"an owner":                       {static, top(0o755, 5, 0)},
			"a subPath":                      {static, subPath("a")},
			"the claim's word is no consent": {static, data, onClaim("enabled", "true"), onClaim("group", "100")},
			"nor is a pin":                   {static, data, onVolume("group", "100")},
			"a rescan":                       {static, top(0o2770, 0, 100), data, rescan},
		},
		WouldFix: {
			"whatever the annotations": {mode(config.ModeAudit), onVolume("enabled", "true"), onVolume("group", "5")},
		},
		Fixing: {
			"new":                           {},
			"new, in a setgid share":        {top(0o2755, 0, 50)},
			"new, and setgid":               {top(0o2750, 0, 0)},
			"new, and open to root's group": {top(0o2770, 0, 0)},
			"with an fsType":                {ext4},
			"both modes, and no fsType":     {modes(rwx, rwo)},
			"opted in":                      {mode(config.ModeOptIn), onClaim("enabled", "true")},
			"open to all":                   {top(0o777, 0, 0), data},
			"closed by root, and empty":     {top(0o700, 0, 0)},
			"closed by root, and pinned":    {top(0o700, 0, 0), data, onClaim("group", "100")},
			"root's, with a group bit":      {top(0o750, 0, 0), data},
			"a user's, that all can read":   {top(0o755, 1000, 0), data},
			"interrupted":                   {top(0o770, 0, 100), data},
			"pinned away from its group":    {top(0o2770, 0, 200), data, onClaim("group", "100")},
			"a pin, and no fsGroup":         {noFSGroup, driverPolicy(file), onClaim("group", "5")},
			"a subPath that inherited":      {subPath("a"), top(0o2770, 0, 300), volumeGroup(300)},
			"private, under Kubelet":        {private, onVolume("rule", "Kubelet")},
			"static, and untouched":         {static},
			"static, with consent":          {static, data, onVolume("enabled", "true")},
			"static, by the settings":       {static, data, func(s *scene) { s.Settings.StaticVolumes = config.StaticFix }},
			"None, taken over":              {driverPolicy(none), modes(rwo), ext4, takeOver},
			"a group driver, taken over":    {driver("smb.csi.k8s.io"), driverPolicy(file), takeOver},
			"kubelet's NFS":                 {driver(cluster.NFSDriver), modes(rwx, rwo), ext4},
			"finished, but without an ACL":  {top(0o2770, 0, 100), onClaim("acl", "true")},
			"a rescan":                      {top(0o2770, 0, 100), data, rescan},
		},
	} {
		for name, edits := range cases {
			if got := newScene(edits...).decide(); got.State != want || got.Cause == "" {
				t.Errorf("%s: got %s (%s), want %s", name, got.State, got.Cause, want)
			}
		}
	}
}

func TestWithoutTheTopTheTableStopsHalfway(t *testing.T) {
	if got := Decide(newScene().Request, nil); got.State != Pending || got.Target.Group != 100 {
		t.Errorf("got %+v", got)
	}
}

func TestRemediesNameTheObjectThatCounts(t *testing.T) {
	for want, edits := range map[string][]edit{
		"`kubectl annotate pvc data -n team --overwrite rwx-fsgroup/group=100`":               {top(0o2770, 0, 200)},
		"`kubectl annotate pv pv --overwrite rwx-fsgroup/group=100 rwx-fsgroup/enabled=true`": {top(0o2770, 0, 200), static},
		"`kubectl annotate pv pv --overwrite rwx-fsgroup/enabled=true`":                       {static, data},
		"`kubectl annotate pv pv --overwrite rwx-fsgroup/rule=Kubelet`":                       {private},
		"Pin group 100: `kubectl annotate pvc":                                                {top(0o700, 0, 0), data},
		"`kubectl annotate pvc data -n team rwx-fsgroup/Group-`":                              {onClaim("Group", "x")},
	} {
		if got := newScene(edits...).decide().remedies(); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestCanWrite(t *testing.T) {
	for want, cases := range map[bool][][]edit{
		true: {
			{top(0o777, 0, 0)}, {top(0o700, 1000, 0)}, {top(0o770, 0, 100)}, {top(0o775, 0, 0)},
			{top(0o770, 0, 7), func(s *scene) { s.Volume.ExtraGroup = new(uint32(7)) }},
		},
		false: {
			{top(0o775, 0, 0), func(s *scene) { s.Pod.Mounts[0].Group = new(uint32(7)) }}, {top(0o577, 1000, 0)}, {top(0o757, 0, 100)}, {top(0o760, 0, 100)},
			{top(0o770, 0, 100), func(s *scene) { s.top.ExtendedACL = true }},
			{top(0o700, 1000, 0), func(s *scene) { s.Pod.Mounts = append(s.Pod.Mounts, cluster.ClaimMount{Claim: "data"}) }},
		},
	} {
		for _, edits := range cases {
			if s := newScene(edits...); s.HasAccess(s.top.Top) != want {
				t.Errorf("%+v: want %v", s.top, want)
			}
		}
	}
}

func TestSubPathScopes(t *testing.T) {
	type m = cluster.ClaimMount
	for want, mounts := range map[string][]m{
		"[]":     {{Claim: "data", SubPath: "a"}, {Claim: "data"}},
		"[a b]":  {{Claim: "data", SubPath: "a"}, {Claim: "data", SubPath: "b"}, {Claim: "data", ReadOnly: true}, {Claim: "other"}},
		"[c c]":  {{Claim: "data", SubPath: "c", ReadOnly: true}, {Claim: "data", SubPath: "c"}},
		"[$(D)]": {{Claim: "data", SubPath: "$(D)", Variables: 1, ReadOnly: true}, {Claim: "data", SubPath: "$(D)", Variables: 2}},
		"[d]":    {{Claim: "data", SubPath: "d", ReadOnly: true}, {Claim: "other"}},
		"[b]":    {{Claim: "data", SubPath: "a", ReadOnly: true}, {Claim: "data", SubPath: "b"}},
	} {
		var got []string
		for _, scope := range SubPathScopes(&cluster.Pod{Mounts: mounts}, "data") {
			got = append(got, scope.SubPath)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%+v: got %v, want %s", mounts, got, want)
		}
	}
}

// FuzzAnnotations checks that nothing a tenant writes on a claim unlocks a
// static volume or a private one, or comes back as a command to paste.
func FuzzAnnotations(f *testing.F) {
	f.Add("enabled", "true", "rule", "Kubelet")
	f.Add("owner", "26", "maintain", "true")
	f.Add("group", " 100 ", "ACL", "`reboot`\n")
	f.Fuzz(func(t *testing.T, key1, value1, key2, value2 string) {
		tenant := func(s *scene) { onClaim(key1, value1)(s); onClaim(key2, value2)(s) }
		for _, guarded := range [][]edit{{tenant, static, data}, {tenant, private}} {
			got := newScene(guarded...).decide()
			if got.State == Fixing && !got.Target.KeepGroup || got.Target.Owner != nil && (got.Target.Owner.All || newScene(guarded...).Static()) {
				t.Errorf("unlocked: %+v", got)
			}
			if got.Target.Validate() != nil {
				t.Errorf("an unusable target: %+v", got)
			}
			if strings.ContainsAny(got.Cause, "`\n\x1b") {
				t.Errorf("the cause is not plain text: %q", got.Cause)
			}
		}
	})
}
