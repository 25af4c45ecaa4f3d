package policy

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/yaml"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// reported is what the runtime says of a running container. The first group is the primary one.
func reported(user uint32, groups ...uint32) edit {
	return func(s *scene) {
		s.Pod.Mounts[0].Reported = &cluster.ContainerUser{UID: user, GID: groups[0], Groups: groups}
	}
}

// running takes the pod from the API's form. Its containers main and setup mount the claim, and proxy does not.
func running(t *testing.T, status string) edit {
	t.Helper()
	const mounts = "volumeMounts: [{name: v}]"
	var pod corev1.Pod
	err := yaml.UnmarshalStrict([]byte(`
spec:
  volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]
  initContainers: [{name: setup, `+mounts+`}]
  containers: [{name: main, `+mounts+`}, {name: proxy}]
status: {`+status+`}`), &pod)
	if err != nil {
		t.Fatal(err)
	}
	return func(s *scene) { s.Pod = cluster.NewPod(&pod) }
}

func TestEachContainerIsJudgedByItsOwnIdentityWhileItIsThere(t *testing.T) {
	const (
		member   = "user: {linux: {uid: 1000, gid: 1000, supplementalGroups: [33]}}"
		outsider = "user: {linux: {uid: 1337, gid: 1337}}"
		done     = ", state: {terminated: {exitCode: 0}}"
	)
	for name, c := range map[string]struct {
		setup, main, proxy string
		denied             bool
	}{
		"only the image that mounts it adds the group": {member, member, outsider, false},
		"only the other image does":                    {member + done, outsider, member, true},
		"an init container is denied":                  {outsider, member, member, true},
		"and has completed":                            {outsider + done, member, member, false},
	} {
		s := newScene(top(0o2770, 0, 33), running(t, fmt.Sprintf(
			"initContainerStatuses: [{name: setup, %s}], containerStatuses: [{name: main, %s}, {name: proxy, %s}]", c.setup, c.main, c.proxy)))
		if verdict, denied := s.denied(); denied != c.denied || s.HasAccess(s.top.Top) == c.denied {
			t.Errorf("%s: denied is %t (%s), and HasAccess %t", name, denied, verdict.Cause, s.HasAccess(s.top.Top))
		}
	}
}

func mountOption(option string) edit {
	return func(s *scene) { s.Volume.MountOptions = []string{"hard," + option} }
}
func mountedReadOnly(s *scene) { s.Pod.Mounts[0].ReadOnly, s.MountReadOnly = true, true }
func nonRoot(s *scene)         { s.Pod.Mounts[0].User, s.Pod.Mounts[0].NonRoot = nil, true }

// The two usual victims: a reader of 0750 0:0, and a writer with only a runAsUser on 0755 0:0.
func deniedReader(s *scene) { reader(s); runAsGroup(1000)(s); data(s) }
func deniedWriter(s *scene) { noFSGroup(s); top(0o755, 0, 0)(s) }

func (s *scene) denied() (Verdict, bool) { return Denied(s.Request, s.decide().State, s.top) }

func TestNoAccessOnlyWhereItIsCertain(t *testing.T) {
	for want, cases := range map[bool]map[string][]edit{
		true: {
			"a reader":                      {deniedReader},
			"a writer":                      {deniedWriter},
			"under File, with no fsGroup":   {deniedWriter, driverPolicy(storagev1.FileFSGroupPolicy)},
			"under File, mounted read-only": {deniedReader, mountedReadOnly, driverPolicy(storagev1.FileFSGroupPolicy)},
			"under None":                    {policyNone, top(0o755, 0, 0)},
			"ReadOnlyMany":                  {deniedReader, mountedReadOnly, modes(corev1.ReadOnlyMany)},
			"the runtime has named a user":  {deniedWriter, noUser, reported(5, 0)},
			"and its groups":                {deniedWriter, top(0o775, 0, 7), reported(1000, 0)},
			"some user who is not root":     {deniedWriter, nonRoot},
			"one container of two":          {deniedWriter, top(0o755, 1000, 0), sidecar(7)},
			"Azure Files over NFS":          {deniedWriter, driver("file.csi.azure.com"), func(s *scene) { s.Volume.Attributes = map[string]string{"protocol": "nfs"} }},
		},
		false: {
			"a reader that may read":          {deniedReader, top(0o755, 0, 0)},
			"or open what it knows":           {deniedReader, top(0o751, 0, 0)},
			"kubelet serves the reader":       {deniedReader, driverPolicy(storagev1.FileFSGroupPolicy)},
			"root":                            {deniedWriter, runAs(0)},
			"the image may say root":          {deniedWriter, noUser},
			"or the owner":                    {deniedWriter, nonRoot, top(0o755, 5, 0)},
			"it is usually in group 0":        {deniedWriter, top(0o775, 0, 0)},
			"the image may give it the group": {deniedWriter, top(0o775, 0, 7)},
			"as the runtime has yet to say":   {deniedReader, func(s *scene) { s.Pod.Starting = true }},
			"and has said":                    {deniedReader, reported(1000, 1000, 0)},
			"the volume gives it the group":   {deniedReader, func(s *scene) { s.Volume.ExtraGroup = new(uint32(0)) }},
			"an ACL may let it in":            {deniedWriter, func(s *scene) { s.top.ExtendedACL = true }},
			"IDs that are not mapped":         {deniedWriter, top(0o755, 65534, 65534)},
			"an access point":                 {deniedWriter, driver("efs.csi.aws.com"), func(s *scene) { s.Volume.Handle = "fs-1::fsap-2" }},
			"one in the mount options":        {deniedWriter, mountOption("accesspoint=fsap-2")},
			"Kerberos":                        {deniedWriter, mountOption("sec=krb5p")},
			"SMB":                             {top(0o755, 0, 0), driver("smb.csi.k8s.io")},
			"not shared":                      {deniedWriter, modes(corev1.ReadWriteOnce)},
			"switched off":                    {deniedWriter, onClaim("enabled", "false")},
			"the agent will fix it":           {top(0o755, 0, 0)},
			"a single file":                   {deniedReader, subPath("f"), top(0o644, 0, 0), func(s *scene) { s.top.IsDir = false }},
			"the plugin's pod":                {deniedWriter, helper},
			"another container's subPath": {deniedWriter, subPath("a"), top(0o755, 1000, 0), sidecar(7), func(s *scene) {
				s.Pod.Mounts[0].SubPath, s.Pod.Mounts[1].SubPath = "a/", "b"
			}},
		},
	} {
		for name, edits := range cases {
			if verdict, got := newScene(edits...).denied(); got != want {
				t.Errorf("%s: got %v, want %v: %s", name, got, want, verdict.Cause)
			}
		}
	}
}

func TestNoAccessOffersTheLeastThatWorks(t *testing.T) {
	const claim, volume = "`kubectl annotate pvc data -n team --overwrite rwx-fsgroup/", "`kubectl annotate pv pv --overwrite "
	for name, c := range map[string]struct {
		edits []edit
		want  string
	}{
		"a reader":              {[]edit{deniedReader}, claim + "group=100`"},
		"of a subPath":          {[]edit{deniedReader, subPath("model")}, claim + "group.model=100`"},
		"of a static volume":    {[]edit{deniedReader, static}, volume + "rwx-fsgroup/group=100 rwx-fsgroup/enabled=true`"},
		"under None":            {[]edit{deniedReader, policyNone}, volume + "pv.beta.kubernetes.io/gid=0`"},
		"mounted read-only":     {[]edit{deniedReader, mountedReadOnly}, volume + "pv.beta.kubernetes.io/gid=0`"},
		"and closed to all":     {[]edit{deniedReader, mountedReadOnly, top(0o700, 0, 0)}, "on the server"},
		"a group's volume":      {[]edit{deniedReader, top(0o2770, 0, 7)}, volume + "pv.beta.kubernetes.io/gid=7`"},
		"which is named by now": {[]edit{deniedReader, top(0o2770, 0, 7), reported(1000, 1000), func(s *scene) { s.Volume.ExtraGroup = new(uint32(7)) }}, "already names group 7"},
		"a writer":              {[]edit{deniedWriter}, claim + "owner=runAsUser`"},
		"static and empty":      {[]edit{deniedWriter, static}, volume + "rwx-fsgroup/owner=runAsUser`"},
		"static, with data":     {[]edit{deniedWriter, static, data}, volume + "rwx-fsgroup/owner=runAsUser rwx-fsgroup/enabled=true`"},
		"a writer under None":   {[]edit{top(0o755, 0, 0), policyNone}, volume + "rwx-fsgroup/owner=runAsUser`"},
		"and its whole driver":  {[]edit{top(0o755, 0, 0), policyNone}, "to the agent's setting takeOverDrivers"},
		"another user's":        {[]edit{deniedWriter, top(0o755, 5, 5), runAsGroup(7)}, claim + "group=7`"},
		"and no group is known": {[]edit{deniedWriter, top(0o755, 5, 5)}, volume + "pv.beta.kubernetes.io/gid=1000 && " + claim[1:] + "group=1000`"},
		"and under None":        {[]edit{top(0o755, 5, 5), policyNone}, "takeOverDrivers"},
		"the image's user":      {[]edit{deniedWriter, noUser, reported(5, 0, 6)}, claim + "group=6`"},
		"a private top":         {[]edit{deniedWriter, top(0o700, 5, 5), private, runAsGroup(7)}, "run the pod as its owner, user 5"},
		"in Audit":              {[]edit{deniedWriter, mode(config.ModeAudit)}, "must also change the agent's setting mode"},
	} {
		if got, _ := newScene(c.edits...).denied(); got.State != NoAccess || !strings.Contains(got.Remedy, c.want) {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

func wrong(path string, mode perms.Mode, uid, gid uint32) perms.Finding {
	entry := perms.Finding{
		Path: strings.TrimSuffix(path, "/"), Attrs: perms.Attrs{Mode: mode, UID: uid, GID: gid},
		Want: perms.Attrs{Mode: mode | mode&0o600>>3, UID: uid, GID: 100},
	}
	if entry.Path != path {
		entry.Type, entry.Want.Mode = fs.ModeDir, mode|setgid|groupBits
	}
	return entry
}

func TestDriftIsOnlyWhatDeniesThisPod(t *testing.T) {
	key := perms.Attrs{Mode: 0o600}
	type sample struct {
		entry perms.Finding
		edits []edit
	}
	for want, cases := range map[string]map[string]sample{
		"Warning": {
			"root's directory":             {wrong("apps/", 0o2755, 0, 100), nil},
			"a teammate's unreadable file": {wrong("f", 0o640, 5, 5), nil},
			"a directory it cannot enter":  {wrong("d/", 0o744, 5, 100), nil},
			"root's key, under owner":      {perms.Finding{Path: "key", Attrs: key, Want: perms.Attrs{Mode: 0o600, UID: 1000}}, nil},
			"a reader":                     {wrong("f", 0o640, 0, 0), []edit{reader}},
			"some user who is not root":    {wrong("f", 0o644, 0, 0), []edit{nonRoot}},
		},
		"Normal": {"a teammate's umask": {wrong("f", 0o644, 5, 100), nil}},
		"": {
			"its own file":             {wrong("f", 0o644, 1000, 100), nil},
			"which it may be":          {wrong("f", 0o644, 5, 100), []edit{nonRoot}},
			"open to all":              {wrong("f", 0o666, 5, 5), nil},
			"only without setgid":      {wrong("d/", 0o775, 0, 100), nil},
			"read-only for its owner":  {wrong("f", 0o444, 0, 0), nil},
			"left as private":          {perms.Finding{Path: "key", Attrs: key, Want: key, Left: perms.CausePrivate}, nil},
			"a reader that can read":   {wrong("f", 0o644, 0, 0), []edit{reader}},
			"root":                     {wrong("f", 0o640, 5, 5), []edit{runAs(0)}},
			"a pass would not help it": {wrong("f", 0o640, 5, 5), []edit{noFSGroup}},
			"IDs that are not mapped":  {wrong("f", 0o640, 65534, 65534), nil},
			"the plugin's pod":         {wrong("f", 0o640, 5, 5), []edit{helper}},
		},
	} {
		for name, c := range cases {
			s := newScene(append(c.edits, runAsGroup(1000))...)
			got := ""
			if _, warning, found := Drift(s.Request, []perms.Finding{c.entry}); warning {
				got = "Warning"
			} else if found {
				got = "Normal"
			}
			if got != want {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}
	}
}

func TestDriftNamesTheGravestEntriesAndBothRemedies(t *testing.T) {
	sample := []perms.Finding{
		wrong("a", 0o644, 5, 100), wrong("mine", 0o644, 1000, 100), wrong("b", 0o644, 5, 100),
		wrong("apps/", 0o2755, 0, 100), wrong("`x`\n", 0o640, 5, 5),
	}
	got, _, _ := Drift(newScene(runAsGroup(1000)).Request, sample)
	const cause = `the pod cannot write to "apps" (2755 0:100), or read "\x60x\x60\n" (0640 5:5), or write to "a" (0644 5:100); a sample found 1 more`
	if !strings.HasSuffix(got.Cause, cause) {
		t.Errorf("got  %s\nwant %s", got.Cause, cause)
	}
	for want, edits := range map[string][]edit{
		"`kubectl annotate pvc data -n team --overwrite rwx-fsgroup/rescan=$(date +%s)` (with the plugin: kubectl rwx-fsgroup rescan data -n team)": nil,
		"--overwrite rwx-fsgroup/maintain.home=true`":                                                  {subPath("home")},
		"`kubectl annotate pv pv --overwrite rwx-fsgroup/enabled=true rwx-fsgroup/rescan=$(date +%s)`": {static},
	} {
		if got, _, _ := Drift(newScene(edits...).Request, sample); !strings.Contains(got.Remedy, want) {
			t.Errorf("got %s\nwant %s", got.Remedy, want)
		}
	}
}
