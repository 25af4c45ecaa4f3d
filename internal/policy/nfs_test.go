package policy

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const nobody = 65534

func export(export perms.Export) edit {
	return func(s *scene) { s.FileSystem, s.top.Export = "nfs4", export }
}

func provisioners(mode perms.Mode) edit {
	return func(s *scene) { top(mode, nobody, nobody)(s); export(perms.ExportRootIsOwner)(s) }
}

func refusedTop(s *scene) { top(0o777, 0, 0)(s); export(perms.ExportUnknown)(s); s.TopRefused = true }

func TestDecisionsOnNFS(t *testing.T) {
	readerInGroup0 := func(s *scene) {
		s.OtherUsers = &OtherUsers{Consumers: cluster.Consumers{{UID: new(uint32(7)), Pods: []cluster.PodRef{{Name: "reader"}}}}}
	}
	once := modes(corev1.ReadWriteOnce)
	for name, c := range map[string]struct {
		edits []edit
		want  State
	}{
		"in-tree, as ReadWriteOnce":        {[]edit{driver(cluster.NFSDriver), once}, Fixing},
		"any driver's NFS mount":           {[]edit{export(perms.ExportTrustsRoot), once}, Fixing},
		"but kubelet goes first":           {[]edit{export(perms.ExportTrustsRoot), once, ext4}, LeftToKubelet},
		"and ReadOnlyMany is left":         {[]edit{driver(cluster.NFSDriver), modes(corev1.ReadOnlyMany)}, NotShared},
		"squashed root's data":             {[]edit{provisioners(0o750), data}, Fixing},
		"closed to its group":              {[]edit{provisioners(0o711), data}, Private},
		"read through group 0":             {[]edit{provisioners(0o750), data, readerInGroup0}, GroupConflict},
		"an owner that is not confirmed":   {[]edit{top(0o755, nobody, nobody), export(perms.ExportHidesOwner), data}, GroupConflict},
		"finished for nobody's group":      {[]edit{provisioners(0o2775), data}, GroupConflict},
		"a static volume, as provisioned":  {[]edit{provisioners(0o755), static}, Fixing},
		"kubelet's chown has failed":       {[]edit{provisioners(0o2775), data, underFile}, Fixing},
		"for another pod than this":        {[]edit{provisioners(0o2775), data, underFile, func(s *scene) { s.StartIsOver = true }}, GroupConflict},
		"kubelet's chmod has taken setgid": {[]edit{top(0o775, nobody, 100), export(perms.ExportRootIsOwner), data, underFile}, Fixing},
		"kubelet's chown has worked":       {[]edit{top(0o2775, nobody, 200), export(perms.ExportRootIsOwner), data, underFile}, UpToDate},
		"every user is the owner":          {[]edit{top(0o755, nobody, nobody), export(perms.ExportSquashesAll), data}, LeftToDriver},
		"a top that no client can mark":    {[]edit{refusedTop, data}, UpToDate},
		"is tried again on request":        {[]edit{refusedTop, data, func(s *scene) { s.RescanRequested = true }}, Fixing},
		"and once it is closed":            {[]edit{refusedTop, top(0o755, 0, 0)}, Fixing},
	} {
		if got := newScene(c.edits...).decide(); got.State != c.want {
			t.Errorf("%s: got %s (%s), want %s", name, got.State, got.Cause, c.want)
		}
	}
}

func TestOnlyAnAdminHasTheAgentActAsOwner(t *testing.T) {
	nfs := export(perms.ExportSquashesRoot)
	for name, c := range map[string]struct {
		edits []edit
		want  bool
	}{
		"by default":    {[]edit{nfs}, false},
		"the claim":     {[]edit{nfs, onClaim("act-as-owner", "true")}, false},
		"the volume":    {[]edit{nfs, onVolume("act-as-owner", "true")}, true},
		"the setting":   {[]edit{nfs, func(s *scene) { s.Settings.ActAsOwner = true }}, true},
		"an override":   {[]edit{nfs, func(s *scene) { s.Settings.Overrides = []config.Override{{ActAsOwner: new(true)}} }}, true},
		"other storage": {[]edit{onVolume("act-as-owner", "true")}, false},
	} {
		if got := newScene(c.edits...).decide().Target.ActAsOwner; got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestOnlyWhatTheServersAnswersLeavePossibleIsNamed(t *testing.T) {
	causes := []string{"root squash", "squashes root", "all_squash", "manage-gids", "ID mapping"}
	judged := func(asPrimary perms.Mode) func(*scene) Verdict {
		return func(s *scene) Verdict {
			checked := Checked{Top: s.top, TopAccess: map[IdentityKey]perms.Mode{}}
			for key, id := range s.Identities(s.top.Attrs) {
				if checked.TopAccess[key] = read | search; id.GID == s.top.GID {
					checked.TopAccess[key] = asPrimary
				}
			}
			verdict, _ := Judge(s.Request, checked)
			return verdict
		}
	}
	refused := func(s *scene) Verdict { return s.Refusal(Verdict{State: Refused}, s.top) }
	decided := func(s *scene) Verdict { return s.decide().Verdict }
	for _, c := range []struct {
		edits         []edit
		ask           func(*scene) Verdict
		cause, remedy string
	}{
		{[]edit{top(0o2775, 0, 100), export(perms.ExportTrustsRoot)}, judged(allAccess), "manage-gids", "runAsGroup to 100"},
		{[]edit{top(0o2775, 7, 100), export(perms.ExportDeniesOwner)}, judged(read | search), "all_squash", "remove all_squash"},
		{[]edit{provisioners(0o777), noFSGroup, runAs(0)}, judged(allAccess), "root squash", "with an fsGroup"},
		{[]edit{top(0o755, 0, 0), export(perms.ExportSquashesRoot), noFSGroup, runAs(0)}, judged(0), "root squash", "no_root_squash"},
		{[]edit{top(0o755, 7, 7), export(perms.ExportSquashesRoot), data, runAs(0)}, judged(0), "squashes root", "no_root_squash"},
		{[]edit{top(0o755, 0, 0), export(perms.ExportSquashesRoot)}, refused, "root squash", "no_root_squash"},
		{[]edit{top(0o755, 7, 7), export(perms.ExportSquashesRoot)}, refused, "squashes root", "act-as-owner=true"},
		{[]edit{top(0o755, 7, 7), export(perms.ExportSquashesRoot), data}, decided, "squashes root", "act-as-owner=true"},
		{[]edit{top(0o755, nobody, nobody), export(perms.ExportHidesOwner), data}, decided, "ID mapping", "idmapd.conf"},
	} {
		s := newScene(c.edits...)
		got := c.ask(s)
		for _, cause := range causes {
			if strings.Contains(got.Cause, cause) != (cause == c.cause) || !strings.Contains(got.Remedy, c.remedy) {
				t.Errorf("on %+v: want %s alone, and %q; got %+v", s.top, c.cause, c.remedy, got)
				break
			}
		}
		if strings.Contains(got.remedies(), AnnotationOwner+"=") {
			t.Errorf("on %+v: only root may change an owner; got %+v", s.top, got)
		}
	}
}

// The pod's status adds the primary group to the supplementary ones, and may come after the check.
func TestManageGIDsIsStillNamedOnceTheRuntimeReportsTheUser(t *testing.T) {
	s := newScene(top(0o2770, 0, 100), export(perms.ExportTrustsRoot), runAs(1500), runAsGroup(1500))
	checked := Checked{Top: s.top, TopAccess: map[IdentityKey]perms.Mode{}}
	for key, id := range s.Identities(s.top.Attrs) {
		if checked.TopAccess[key] = 0; id.GID == s.top.GID {
			checked.TopAccess[key] = allAccess
		}
	}
	s.Pod.Mounts[0].Reported = &cluster.ContainerUser{UID: 1500, GID: 1500, Groups: []uint32{100, 1500}}
	if got, _ := Judge(s.Request, checked); !strings.Contains(got.Cause, "manage-gids") {
		t.Errorf("got %+v", got)
	}
}

func TestASquashedEntryIsCuredOnlyByItsOwner(t *testing.T) {
	for owner, want := range map[uint32]string{7: "act-as-owner=true", 0: "no_root_squash"} {
		s := newScene(top(0o2775, nobody, 100), export(perms.ExportRootIsOwner), data)
		attrs := perms.Attrs{UID: owner, GID: 100, Mode: 0o644}
		found := perms.Finding{Path: "notes", Attrs: attrs, Want: attrs, Left: perms.CauseSquashed, Export: perms.ExportSquashesRoot}

		got, warns := Judge(s.Request, Checked{Top: s.top, Findings: perms.Findings{Entries: []perms.Finding{found}, Complete: true}})

		if got.State != Drifted || warns || !strings.Contains(got.Remedy, want) {
			t.Errorf("a file of user %d: want a Normal Drifted with %s; got %+v", owner, want, got)
		}
	}
}

func TestStorageThatDecidesOnOwnersGetsItsOwnSetting(t *testing.T) {
	accessPoint := func(s *scene) { driver("efs.csi.aws.com")(s); s.Volume.Handle = "fs-1::fsap-2" }
	for want, storage := range map[string]edit{
		`StorageClass's parameters uid: "1000" and gid: "100"`: accessPoint,
		"uid=1000 to the mountOptions":                         driver("smb.csi.k8s.io"),
		"add uid=1000":                                         func(s *scene) { s.FileSystem = "cifs" },
	} {
		s := newScene(storage, top(0o775, 0, 100), data)

		remedies := s.Remedies(Denial{Top: s.top, TopNeeds: read | search, Ownership: true})

		if len(remedies) != 1 || !strings.Contains(remedies[0].Action, want) {
			t.Errorf("want only %s; got %v", want, remedies)
		}
	}
}

// The pod enters the top only because the server squashes its group 0 to nobody's group.
func TestRemediesAllowForASquashedGroup0(t *testing.T) {
	s := newScene(provisioners(0o770), data, reader, runAsGroup(0))
	attrs := perms.Attrs{UID: nobody, GID: 200, Mode: 0o640}
	found := perms.Finding{Path: "model", Attrs: attrs, Want: attrs, Export: perms.ExportRootIsOwner}

	got, _ := Judge(s.Request, Checked{Top: s.top, Findings: perms.Findings{Entries: []perms.Finding{found}, Complete: true}})

	if want := "Add 200 to the pod's securityContext.supplementalGroups"; got.State != NoAccess || !strings.HasPrefix(got.Remedy, want) {
		t.Errorf("want NoAccess, with %q first; got %+v", want, got)
	}
}
