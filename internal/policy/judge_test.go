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

func (s *scene) denied() (Verdict, bool) { return Judge(s.Request, Checked{Top: s.top}) }

func underFile(s *scene) { s.DriverPolicy, s.KubeletDone = storagev1.FileFSGroupPolicy, true }

func TestNoAccessOnlyWhereItIsCertain(t *testing.T) {
	for want, cases := range map[bool]map[string][]edit{
		true: {
			"a reader":                               {deniedReader},
			"a writer":                               {deniedWriter},
			"under File, with no fsGroup":            {deniedWriter, driverPolicy(storagev1.FileFSGroupPolicy)},
			"under File, mounted read-only":          {deniedReader, mountedReadOnly, driverPolicy(storagev1.FileFSGroupPolicy)},
			"kubelet has failed":                     {underFile, top(0o755, 0, 0)},
			"kubelet has served another group since": {underFile, top(0o2770, 0, 200), runAsGroup(7)},
			"outside a pin":                          {top(0o2770, 0, 7), reader, onClaim("group", "7")},
			"outside a maintained group":             {top(0o2770, 0, 100), maintained, noFSGroup, runAsGroup(7)},
			"not the owner":                          {top(0o755, 26, 0), onVolume("owner", "26"), noFSGroup},
			"under None":                             {policyNone, top(0o755, 0, 0)},
			"ReadOnlyMany":                           {deniedReader, mountedReadOnly, modes(corev1.ReadOnlyMany)},
			"the runtime has named a user":           {deniedWriter, noUser, reported(5, 0)},
			"and its groups":                         {deniedWriter, top(0o775, 0, 7), reported(1000, 0)},
			"some user who is not root":              {deniedWriter, nonRoot},
			"one container of two":                   {deniedWriter, top(0o755, 1000, 0), sidecar(7)},
			"Azure Files over NFS":                   {deniedWriter, driver("file.csi.azure.com"), func(s *scene) { s.Volume.Attributes = map[string]string{"protocol": "nfs"} }},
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
			"one in the mount options":        {deniedWriter, driver("efs.csi.aws.com"), mountOption("accesspoint=fsap-2")},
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

func TestTheFirstRemedyIsTheLeastThatWorks(t *testing.T) {
	const claim, volume = "`kubectl annotate pvc data -n team --overwrite rwx-fsgroup/", "`kubectl annotate pv pv --overwrite "
	theirs := func(s *scene) { top(0o2770, 0, 7)(s); data(s); runAsGroup(1000)(s) }
	extraGroup := func(s *scene) { s.Volume.ExtraGroup = new(uint32(7)) }
	secondClaim := func(s *scene) { s.Pod.Mounts = append(s.Pod.Mounts, cluster.ClaimMount{Claim: "home"}) }
	for name, c := range map[string]struct {
		edits       []edit
		first, more string
	}{
		"a reader":              {[]edit{deniedReader}, claim + "group=100`", "Add 0 to"},
		"of a subPath":          {[]edit{deniedReader, subPath("model")}, claim + "group.model=100`", ""},
		"of a static volume":    {[]edit{deniedReader, static}, "Add 0 to", volume + "rwx-fsgroup/group=100 rwx-fsgroup/enabled=true`"},
		"under None":            {[]edit{deniedReader, policyNone}, "Add 0 to", volume + "pv.beta.kubernetes.io/gid=0`"},
		"read-only, and closed": {[]edit{deniedReader, mountedReadOnly, top(0o700, 0, 0)}, "on the server", ""},
		"of another group's":    {[]edit{reader, theirs}, "Add 7 to the pod's securityContext.supplementalGroups", volume + "pv.beta.kubernetes.io/gid=7`"},
		"which is named by now": {[]edit{reader, theirs, reported(1000, 1000), extraGroup}, "create it again. Kubelet reads", ""},

		"a writer of another group": {[]edit{theirs}, "fsGroup to 7", "only in group 7 lose access"},
		"that has other volumes":    {[]edit{theirs, secondClaim}, "Add 7 to", "group=fsGroup"},
		"which kubelet would take":  {[]edit{theirs, secondClaim, underFile}, "fsGroup to 7", ""},

		"a writer":             {[]edit{deniedWriter}, "fsGroup to 1000", claim + "owner=runAsUser`"},
		"under File":           {[]edit{deniedWriter, underFile}, claim + "owner=runAsUser`", ""},
		"static, with data":    {[]edit{deniedWriter, static, data}, "then give the agent consent", volume + "rwx-fsgroup/owner=runAsUser rwx-fsgroup/enabled=true`"},
		"a writer under None":  {[]edit{top(0o755, 0, 0), policyNone}, volume + "rwx-fsgroup/owner=runAsUser`", "setting takeOverDrivers"},
		"another user's":       {[]edit{deniedWriter, top(0o755, 5, 5), runAsGroup(7)}, "fsGroup to 7", claim + "group=7`"},
		"the image's user":     {[]edit{deniedWriter, noUser, reported(5, 0, 6)}, "fsGroup to 6", claim + "group=6`"},
		"a private top":        {[]edit{top(0o700, 5, 0), private}, "as its owner, user 5", volume + "rwx-fsgroup/rule=Kubelet`"},
		"root's private top":   {[]edit{top(0o700, 0, 0), data}, claim + "group=100`", claim + "owner=runAsUser`"},
		"closed after a start": {[]edit{top(0o2750, 0, 100), data, func(s *scene) { s.StartIsOver = true }}, "Delete the pod", ""},
		"without consent":      {[]edit{static, data, runAsGroup(7)}, volume + "rwx-fsgroup/enabled=true`", ""},
		"in Audit":             {[]edit{deniedWriter, mode(config.ModeAudit)}, "must also end the agent's Audit mode", ""},
	} {
		s := newScene(c.edits...)
		got, warns := s.denied()
		if !warns || !strings.Contains(got.Remedy, c.first) || !strings.Contains(got.More, c.more) || strings.Contains(got.More, got.Remedy) {
			t.Errorf("%s: got %+v, want %q and then %q", name, got, c.first, c.more)
		}
	}
}

// found is an entry as "apps/ 2755 0:100".
func found(line string) perms.Finding {
	var f perms.Finding
	if _, err := fmt.Sscanf(line, "%s %o %d:%d", &f.Path, &f.Mode, &f.UID, &f.GID); err != nil {
		panic(err)
	}
	if name, isDir := strings.CutSuffix(f.Path, "/"); isDir {
		f.Path, f.Type = name, fs.ModeDir
	}
	return f
}

// finishedScene is a volume of group 100 that others may read, and a pod whose groups are known.
func finishedScene(edits ...edit) *scene {
	return newScene(append([]edit{top(0o2775, 0, 100), data, runAsGroup(1000)}, edits...)...)
}

// check stands for a check of a tree of such entries.
func (s *scene) check(tree string) Checked {
	c := Checked{Top: s.top, Findings: perms.Findings{Complete: true}}
	for line := range strings.SplitSeq(tree, ", ") {
		if f := found(line); s.MayDeny(f.Type, f.Attrs) {
			c.Findings.Entries = append(c.Findings.Entries, f)
		} else if !strings.Contains(f.Path, "/") {
			c.Findings.OthersInTop++
		}
	}
	return c
}

func TestEntriesAreJudgedByWhatWouldCureThem(t *testing.T) {
	const mine = "mine 0644 1000:100, "
	pinned := onClaim("group", "100")
	type sample struct {
		tree   string
		edits  []edit
		remedy string
	}
	for want, cases := range map[string]map[string]sample{
		"Warning NoAccess": {
			"only root's private directory": {"data/ 0700 0:0", nil, "owner=runAsUser`"},
			"root's closed file":            {mine + "f 0640 0:0", nil, "group=100 rwx-fsgroup/rescan="},
			"and a reader":                  {mine + "f 0640 0:0", []edit{reader}, "group=100 rwx-fsgroup/rescan="},
			"of a read-only mount":          {mine + "f 0640 0:0", []edit{mountedReadOnly}, "Add 0 to"},
			"a reader, and a private file":  {mine + "f 0600 0:0", []edit{reader}, "owner=1000"},
			"before what a pass cures":      {"a 0644 0:0, f 0600 0:0", nil, "owner=runAsUser"},
			"only another user's":           {"db/ 0700 5:5, log 0600 5:5", nil, "as its owner, user 5"},
			"where kubelet has the group":   {mine + "f 0640 0:0", []edit{underFile}, "owner=runAsUser"},
		},
		"Warning Drifted": {
			"root's directory":          {"apps/ 2755 0:100", nil, "Ask for a rescan: `kubectl annotate pvc data -n team --overwrite rwx-fsgroup/rescan=$(date +%s)`"},
			"unreadable, under a pin":   {"f 0640 5:5", []edit{pinned}, "rescan"},
			"root's key, under owner":   {"key 0600 0:0", []edit{ownedByPod, top(0o2775, 1000, 100)}, "rescan"},
			"some user who is not root": {"f 0644 0:0", []edit{nonRoot}, "rescan"},
			"a static volume":           {"f 0644 0:0", []edit{static}, "annotate pv pv --overwrite rwx-fsgroup/rescan=$(date +%s) rwx-fsgroup/enabled=true"},
			"a member with no fsGroup":  {"f 0644 0:0", []edit{noFSGroup, runAsGroup(100)}, "`kubectl rwx-fsgroup rescan data -n team`"},
		},
		"Normal Drifted": {
			"a teammate's umask":       {"f 0644 5:100", nil, "rescan"},
			"under File":               {"f 0644 5:100", []edit{underFile}, "rescan"},
			"a teammate's closed file": {mine + "f 0640 5:5", nil, "Pin group 100"},
			"root's group's directory": {"out/ 0775 0:0", nil, "Pin group 100"},
		},
		"": {
			"its own file":               {"f 0644 1000:100, key 0400 1000:100", nil, ""},
			"which it may be":            {"f 0644 5:100", []edit{nonRoot}, ""},
			"open to all":                {"f 0666 5:5", nil, ""},
			"only without setgid":        {"d/ 0775 0:100", nil, ""},
			"read-only for its owner":    {"f 0444 0:0", nil, ""},
			"a teammate's private files": {mine + "key 0600 5:100, ann/ 0700 5:5", nil, ""},
			"root's, in a user's closed": {mine + "ann/ 0770 5:100, ann/f 0600 0:0", []edit{reader, noFSGroup}, ""},
			"no pin can act":             {mine + "f 0640 5:5", []edit{underFile}, ""},
			"a reader that can read":     {"f 0644 0:0", []edit{reader}, ""},
			"root":                       {"f 0640 5:5", []edit{runAs(0)}, ""},
			"IDs that are not mapped":    {"f 0640 65534:65534", nil, ""},
			"the plugin's pod":           {"f 0600 0:0", []edit{helper}, ""},
			"switched off":               {"f 0600 0:0", []edit{onClaim("enabled", "false")}, ""},
			"before kubelet has walked":  {"f 0600 0:0", []edit{driverPolicy(storagev1.FileFSGroupPolicy)}, ""},
		},
	} {
		for name, c := range cases {
			s := finishedScene(c.edits...)
			v, warns := Judge(s.Request, s.check(c.tree))
			got := string(v.State)
			if got != "" {
				got = map[bool]string{true: "Warning ", false: "Normal "}[warns] + got
			}
			if got != want || !strings.Contains(v.Remedy, c.remedy) {
				t.Errorf("%s: got %q, %+v; want %q, %q", name, got, v, want, c.remedy)
			}
		}
	}
}

func TestAPartOfTheTopDoesNotProveThatNothingCanBeRead(t *testing.T) {
	s := finishedScene()
	c := s.check("ann/ 0700 5:5")
	c.Findings.Complete = false
	if v, _ := Judge(s.Request, c); v.State != "" {
		t.Errorf("got %+v", v)
	}
}

func TestTheGravestEntryIsNamedAndTheKeyDoesNotDependOnIt(t *testing.T) {
	s := finishedScene()
	got, _ := Judge(s.Request, s.check("a 0644 5:100, mine 0644 1000:100, `x`\x1b/ 2755 0:100"))
	if !strings.HasSuffix(got.Cause, `cannot write to "\x60x\x60\x1b" (2755 0:100) and 1 more`) || !strings.Contains(got.More, "maintain=true") {
		t.Errorf("got %+v", got)
	}
	if other, _ := Judge(s.Request, s.check("b 0644 0:0")); other.CauseKey() != got.CauseKey() {
		t.Errorf("the keys are %q and %q", other.CauseKey(), got.CauseKey())
	}
	keyFor := func(mode perms.Mode, group uint32) string {
		return newScene(top(mode, 0, group), data).decide().CauseKey()
	}
	if keyFor(0o750, 200) != keyFor(0o2770, 200) || keyFor(0o2770, 200) == keyFor(0o2770, 300) {
		t.Errorf("a mode must not count, and a group must: %q, %q", keyFor(0o750, 200), keyFor(0o2770, 300))
	}
}

func TestWhatIsMeantToBeClosedCanBeExcluded(t *testing.T) {
	s := finishedScene(onClaim("exclude", "tmp*"))
	got, _ := Judge(s.Request, s.check("a/key 0600 0:0, b/key 0600 0:0, secrets/ 0700 0:0"))
	if want := "`kubectl annotate pvc data -n team --overwrite rwx-fsgroup/exclude='tmp*,key,secrets'`."; !strings.Contains(got.More, want) {
		t.Errorf("got %s\nwant %s", got.More, want)
	}
}

func TestAWriterWithADirectoryOfItsOwnIsOfferedThatFirst(t *testing.T) {
	s := newScene(deniedWriter, data, runAsGroup(1000))
	got, _ := Judge(s.Request, s.check("key 0600 0:0, theirs/ 0777 5:5, out/ 0755 1000:1000"))
	if !strings.Contains(got.Remedy, `only in "out", mount that as a subPath`) || !strings.Contains(got.More, "This includes root's private files") {
		t.Errorf("got %+v", got)
	}
	if got, _ := Judge(s.Request, s.check("key 0600 0:0")); !strings.HasSuffix(got.Remedy, "write access to what it can read.") {
		t.Errorf("without one: %+v", got)
	}
}

func TestTheStoragesAnswerCountsForMoreThanTheMode(t *testing.T) {
	acl := func(s *scene) { s.top.ExtendedACL = true }
	for name, c := range map[string]struct {
		edits  []edit
		answer perms.Mode
		want   string
	}{
		"it has rules of its own":   {nil, read | search, "check the export"},
		"a reader needs less":       {[]edit{reader}, read | search, ""},
		"it replaces identities":    {[]edit{noFSGroup}, allAccess, ""},
		"an ACL denies":             {[]edit{acl}, read | search, "setfacl"},
		"the image may add a group": {[]edit{noFSGroup, func(s *scene) { s.Pod.Starting = true }}, read | search, ""},
	} {
		s := finishedScene(c.edits...)
		checked := Checked{Top: s.top, TopAccess: map[IdentityKey]perms.Mode{}}
		for key := range s.Identities(perms.Attrs{}) {
			checked.TopAccess[key] = c.answer
		}
		if got, warns := Judge(s.Request, checked); warns != (c.want != "") || !strings.Contains(got.Remedy+got.More, c.want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	if got := newScene(sidecar(1000), sidecar(0), sidecar(7)).Identities(perms.Attrs{}); len(got) != 2 {
		t.Errorf("want users 1000 and 7 once each, got %v", got)
	}
}

func TestEveryPodThatCanBeDeniedIsCheckedForTheTopsGroup(t *testing.T) {
	otherGroup := func(s *scene) { s.Pod.FSGroup = new(uint32(7)) }
	for want, cases := range map[bool][][]edit{
		true:  {{}, {reader, otherGroup}, {noFSGroup}, {otherGroup}, {policyNone}, {underFile}},
		false: {{runAs(0)}, {helper}, {top(0o755, 0, 0)}, {modes(corev1.ReadWriteOnce)}, {driverPolicy(storagev1.FileFSGroupPolicy)}},
	} {
		for i, edits := range cases {
			s := finishedScene(edits...)
			if target, made := CheckTarget(s.Request, s.top); made != want || made && target.Group != 100 {
				t.Errorf("case %d: got %v for %+v, want %v", i, made, target, want)
			}
		}
	}
}

func TestAnotherGroupsEntriesBelowAnOpenTopAreAConflict(t *testing.T) {
	s := finishedScene(top(0o2777, 0, 200), data, reported(1000, 1000, 100))
	checked := Checked{Top: s.top, Findings: perms.Findings{Complete: true, OthersInTop: 1}}
	if verdict, _ := Judge(s.Request, checked); verdict.State != "" {
		t.Errorf("with nothing that denies it, the pod is told %+v", verdict)
	}
	checked.Findings.Entries = []perms.Finding{found("src/ 2755 1001:200")}
	verdict, warns := Judge(s.Request, checked)
	if !warns || verdict.State != GroupConflict || !strings.Contains(verdict.Cause, `"src"`) || verdict.Remedy == "" {
		t.Errorf("warns is %t, of %+v", warns, verdict)
	}
}
