package explain

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func wantAnswer(t *testing.T, q Question, answered Answer, phrases ...string) {
	t.Helper()
	e := answer(q)
	for _, phrase := range phrases {
		if e.Answer != answered || !strings.Contains(e.String(), phrase) {
			t.Errorf("want %s and %q, got %s:\n%s", answered, phrase, e.Answer, e)
		}
	}
}

func TestSELinuxIsNamed(t *testing.T) {
	top := newVolume(t, "f 0664 0:100", "closed 0600 7:7")
	// underSELinux stands for a trace in which the kernel grants nothing on the last step.
	underSELinux := func(path string, label Context) Question {
		q := ask(t, path, Usual)
		last := &q.Steps[len(q.Steps)-1]
		q.Context, last.Label, last.Granted = "system_u:system_r:container_t:s0:c1,c2", label, 0
		return q
	}

	hidden := underSELinux(top, "")
	hidden.End, hidden.Steps[len(hidden.Steps)-1], hidden.Mount.Top, hidden.RandomLevel = Hidden, Step{Path: top}, perms.Top{}, true
	wantAnswer(t, hidden, Denied, "Reason:   SELinux does not let system_u:system_r:container_t:s0:c1,c2", "mountOptions")
	hidden.Mount.Type, hidden.Subject = "nfs4", Subject{Identity: perms.Identity{UID: new(uint32)}, IgnoresModes: true}
	wantAnswer(t, hidden, Denied, "virt_use_nfs")

	const others = "system_u:object_r:container_file_t:s0:c7,c8"
	wantAnswer(t, underSELinux(top+"/f", others), Denied, "Reason:   SELinux keeps", "level s0:c7,c8", "seLinuxOptions.level")
	wantAnswer(t, underSELinux(top+"/closed", others), Denied, "Reason:   The file has mode 0600")
	wantAnswer(t, underSELinux(top+"/f", "system_u:object_r:nfs_t:s0"), Denied, "The modes allow it, but", "it has the label system_u:object_r:nfs_t:s0")
	wantAnswer(t, underSELinux(top+"/f", "system_u:object_r:container_file_t:s0:c1,c2"), Denied, "The modes allow it, but")
}

func TestOnlySELinuxsContextsCount(t *testing.T) {
	for raw, want := range map[string]Context{
		"system_u:system_r:container_t:s0:c1,c2\x00": "system_u:system_r:container_t:s0:c1,c2",
		"system_u:system_r:spc_t:s0-s0:c0.c1023\n":   "system_u:system_r:spc_t:s0-s0:c0.c1023",
		"cri-containerd.apparmor.d (enforce)\n":      "",
		":lxd-node:unconfined\n":                     "",
		"kernel\x00":                                 "", // SELinux without a policy.
	} {
		if got := parseContext([]byte(raw)); got != want {
			t.Errorf("%q: got %q, want %q", raw, got, want)
		}
	}
}

func TestAnUnmappedIDIsNamed(t *testing.T) {
	q := ask(t, newVolume(t, "f 0664 65534:100")+"/f", Usual)
	q.UserNamespace = true
	wantAnswer(t, q, Allowed, "may read and write")
	q.Steps[len(q.Steps)-1].Granted = read
	wantAnswer(t, q, Denied, "may not write", "Reason:   The file has an owner or a group that the user namespace does not map", "hostUsers")
	q.Subject = Subject{Identity: perms.Identity{UID: new(uint32)}, IgnoresModes: true}
	wantAnswer(t, q, Denied, "does not map")
	q.UserNamespace, q.Subject = false, q.Observer
	wantAnswer(t, q, Denied, "The modes allow it, but")
}

func TestAReadOnlyMountCanStandInForAWritableOne(t *testing.T) {
	for name, flags := range map[string]uintptr{"the mount": unix.MS_BIND, "the file system": 0} {
		t.Run(name, func(t *testing.T) {
			top := newVolume(t, "ours 0664 0:100", "roots 0644 0:100")
			must(t, unix.Mount("", top, "", unix.MS_REMOUNT|unix.MS_RDONLY|flags, ""))
			tracer := Tracer{AsIfWritable: true}
			var ours, worst Question
			must(t, asPod(t, func() (err error) {
				if ours.Trace, err = tracer.Follow(t.Context(), top+"/ours"); err == nil {
					worst.Trace, err = tracer.FollowWorst(t.Context(), top, Usual)
				}
				return err
			}))
			ours.Subject, worst.Subject = ours.Observer, worst.Observer
			wantAnswer(t, ours, Allowed, "may read and write")
			wantAnswer(t, worst, Denied, `/roots"  <- denied here`, "which may not write to it", "1 deny it")
		})
	}
}
