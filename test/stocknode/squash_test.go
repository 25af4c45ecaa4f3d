//go:build linux && e2e

package stocknode

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// provision returns a volume whose entries of "nobody" belong to the user and the group that its server squashes to.
func provision(c *harness.Cluster, spec harness.VolumeSpec, tree ...string) *harness.Volume {
	for _, line := range tree {
		spec.Tree = append(spec.Tree, strings.ReplaceAll(line, "nobody", nobodyOf(spec.Store)))
	}
	return c.Provision(spec)
}

func nobodyOf(store harness.Store) string {
	if store == harness.Ganesha {
		return "4294967294"
	}
	return "65534"
}

func squashing(store harness.Store) harness.VolumeSpec {
	return harness.VolumeSpec{Store: store, Export: harness.RootSquash}
}

func wantIn(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("want %q in: %s", phrase, text)
		}
	}
	if strings.Contains(text, "ID mapping") {
		t.Errorf("the server's answers rule out ID mapping: %s", text)
	}
}

// commandIn returns what stands between a message's backticks.
func commandIn(message string) string { return strings.Split(message+"``", "`")[1] }

func TestAProvisionersVolumeWorksUnderRootSquash(t *testing.T) {
	onEach(t, nfsStores(), func(t *testing.T, c *harness.Cluster, store harness.Store) {
		longExceptOn(t, store, harness.NFS42)
		nobody := nobodyOf(store)
		// Charts ask for this mode by default.
		spec := squashing(store)
		spec.Modes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		empty, homes := provision(c, spec, "/ 0755 nobody:nobody"), provision(c, spec, "/ 0755 nobody:nobody")
		used := provision(c, spec, "/ 0750 nobody:nobody", "seed/ 0755 nobody:nobody", "seed/data 0644 nobody:nobody", "token 0640 nobody:nobody")
		used.AnnotateClaim(policy.AnnotationExclude, "token")

		pod := c.Run(harness.PodSpec{
			FSGroup: 100, Mounts: []harness.Mount{empty.At("/empty"), used.At("/used"), homes.SubPathAt("ann", "/home")},
			Script: ": >/empty/first; : >/home/first; : >/used/seed/new; echo more >>/used/seed/data",
		})

		empty.WantTree("/ 2775 "+nobody+":100", "first 0644 1000:100")
		if got := homes.Stat("ann/first"); got != "0644 1000:100" {
			t.Errorf("the file in the new subPath is %s", got)
		}
		used.AwaitReady()
		pod.WantNoWarning()
		wantDenied(t, pod, "cat /used/token")
	})
}

// Kubelet's chown fails there, and its chmod takes setgid from each directory at every start.
func TestKubeletsWalkIsFinishedUnderRootSquash(t *testing.T) {
	harness.Long(t)
	onEach(t, nfsStores(), func(_ *testing.T, c *harness.Cluster, store harness.Store) {
		spec := squashing(store)
		spec.Driver = harness.FileDriver
		empty, homes := provision(c, spec, "/ 0755 nobody:nobody"), provision(c, spec, "/ 0755 nobody:nobody")
		used := provision(c, spec, "/ 0755 nobody:nobody", "seed/ 0755 nobody:nobody", "seed/data 0644 nobody:nobody")

		for _, user := range []int64{1000, 1001} {
			pod := c.Run(harness.PodSpec{
				User: user, FSGroup: 100, Mounts: []harness.Mount{empty.At("/empty"), used.At("/used"), homes.SubPathAt(fmt.Sprint(user), "/home")},
				Script: `umask 002; echo more >>/used/seed/data
					for dir in /empty /used/seed /home; do : >$dir/$(id -u); echo more >>$dir/log; test $(stat -c %g $dir/$(id -u)) = 100; done`,
			})
			pod.WantNoWarning()
		}
	})
}

func TestUsersFilesUnderRootSquashAreCuredAsTheirOwners(t *testing.T) {
	harness.Long(t)
	onEach(t, nfsStores(), func(t *testing.T, c *harness.Cluster, store harness.Store) {
		users := []string{"bob/ 0755 1001:1001", "bob/notes 0644 1001:1001", "bob/key 0600 1001:1001"}
		for top, reason := range map[string]string{"/ 0755 nobody:nobody": "Drifted", "/ 0755 1001:1001": "GroupConflict"} {
			data := provision(c, squashing(store), append(users, top)...)
			before := data.Stat("bob/notes")
			pod := runOn(c, data, "")

			wantIn(t, pod.AwaitEvent(reason).Message, "squashes root")
			wantDenied(t, pod, ": >>/data/bob/notes")
			scope := pod.AwaitScope("a remedy", func(scope control.Scope) bool { return scope.Remedy != "" })
			remedies := append([]string{scope.Remedy}, scope.OtherRemedies...)
			at := slices.IndexFunc(remedies, func(remedy string) bool { return strings.Contains(remedy, "act-as-owner") })
			if at < 0 {
				t.Fatalf("no remedy acts as the owner: %q", remedies)
			}
			c.AdminShell().Run(commandIn(remedies[at]))
			data.AwaitStat("bob", "2775 1001:100")
			data.AwaitReady()
			wantAllowed(t, pod, ": >>/data/bob/notes; : >/data/new")
			wantDenied(t, pod, "cat /data/bob/key")

			if out, err := undo(c, pod, data); err != nil || data.Stat("bob/notes") != before {
				t.Errorf("after an undo the file is %s: %s%v", data.Stat("bob/notes"), out, err)
			}
			pod.Delete()
		}
	})
}

func TestMaintainRepairsAsTheOwnerUnderRootSquash(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.New(t)
	data := provision(c, squashing(harness.NFS42), "/ 0755 nobody:nobody")
	data.AnnotateClaim(policy.AnnotationMaintain, "true")
	data.AnnotatePV(policy.AnnotationActAsOwner, "true")
	pod := runOn(c, data, "")
	data.AwaitReady()

	wantAllowed(t, pod, "umask 022; mkdir /data/run; echo 1 >/data/run/log")

	data.AwaitTree("/ 2775 65534:100", "run/ 2775 1000:100", "run/log 0664 1000:100")
}

func TestATenantCannotHaveTheAgentActAsOwner(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.New(t)
	data := provision(c, squashing(harness.NFS42), "/ 0755 nobody:nobody", "notes 0644 1001:1001")
	data.AnnotateClaim(policy.AnnotationActAsOwner, "true")

	wantIn(t, runOn(c, data, ": >/data/first").AwaitEvent("InvalidAnnotation").Message, "only an admin")

	if got := data.Stat("notes"); got != "0644 1001:1001" {
		t.Errorf("the user's file was changed, to %s", got)
	}
}

func TestARootPodIsToldOfRootSquash(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.New(t)
	open, roots := provision(c, squashing(harness.NFS42), "/ 0777 nobody:nobody"), provision(c, squashing(harness.NFS42), "/ 0755 0:0")
	run := func(v *harness.Volume, script string) *harness.Pod {
		return c.Run(harness.PodSpec{Edit: harness.AsRoot, Mounts: []harness.Mount{v.At("/data")}, Script: script})
	}

	pod := run(open, "mkdir /data/html; ! chown 33:33 /data/html")

	event := pod.AwaitEvent("RunsAsRoot")
	wantIn(t, event.Type+event.Message, "Normal", "root squash", "chown")
	wantIn(t, c.TenantShell().Run("kubectl rwx-fsgroup explain "+pod.Name+" -n "+c.Namespace), "root squash", "chown")
	wantIn(t, run(roots, "! touch /data/first").AwaitEvent("NoAccess").Message, "root squash", "no_root_squash")
}

func TestAnOpenTopThatNoClientCanMarkIsLeftInPeace(t *testing.T) {
	harness.Long(t)
	onEach(t, nfsStores(), func(t *testing.T, c *harness.Cluster, store harness.Store) {
		empty, used := provision(c, squashing(store), "/ 0777 0:0"), provision(c, squashing(store), "/ 0777 0:0", "seed 0644 nobody:nobody")
		spec := harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{empty.At("/empty"), used.At("/used")}, Script: ": >>/empty/log; echo more >>/used/seed"}
		first := c.Run(spec)
		completed := []metav1.MicroTime{empty.AwaitReady().Completed.At, used.AwaitReady().Completed.At}
		first.WantNoWarning()
		first.Delete()

		next := c.Run(spec)

		next.AwaitState(empty, policy.UpToDate)
		next.AwaitState(used, policy.UpToDate)
		next.WantNoWarning()
		if now := []metav1.MicroTime{empty.AwaitReady().Completed.At, used.AwaitReady().Completed.At}; next.WasHeldForAPass() || !slices.Equal(now, completed) {
			t.Errorf("the next pod brought another pass: %v, after %v", now, completed)
		}
	})
}

func TestManageGIDsIsNamedAndItsRemedyWorks(t *testing.T) {
	harness.Long(t)
	onEach(t, []harness.Store{harness.NFS3, harness.NFS42}, func(t *testing.T, c *harness.Cluster, store harness.Store) {
		data := c.Provision(harness.VolumeSpec{Store: store})
		spec := harness.PodSpec{User: harness.UserThatTheServerKnows, FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Script: "! touch /data/first"}
		denied := c.Run(spec)

		message := denied.AwaitEvent("NoAccess").Message
		wantIn(t, message, "manage-gids", "runAsGroup to 100")
		if strings.Contains(message, "squash") {
			t.Errorf("the server's answers rule out squash: %s", message)
		}
		denied.Delete()
		spec.Script, spec.Edit = ": >/data/first", func(pod *corev1.Pod) { pod.Spec.SecurityContext.RunAsGroup = new(int64(100)) }
		c.Run(spec)
		data.AwaitReady()
	})
}

func TestWhatNoClientCanCureIsNamed(t *testing.T) {
	harness.Long(t)
	onEach(t, nfsStores(), func(t *testing.T, c *harness.Cluster, store harness.Store) {
		on := func(export harness.Export, tree ...string) *harness.Volume {
			return provision(c, harness.VolumeSpec{Store: store, Export: export}, tree...)
		}
		roots, mapped := on(harness.RootSquash, "/ 0755 0:0"), on(harness.AllSquash, "/ 0755 1001:1001")
		everyones, anongid := on(harness.AllSquash, "/ 0755 nobody:nobody"), on(harness.AllSquashToGroup100, "/ 0755 nobody:100")

		pod := c.Run(harness.PodSpec{
			FSGroup: 100, Mounts: []harness.Mount{roots.At("/roots"), mapped.At("/mapped"), everyones.At("/everyones"), anongid.At("/anongid")},
			Script: ": >/everyones/first; : >/anongid/first",
		})

		wantIn(t, pod.AwaitEventAbout("Refused", roots).Message, "root's own files", "no_root_squash")
		wantIn(t, pod.AwaitEventAbout("Refused", mapped).Message, "all_squash")
		for _, v := range []*harness.Volume{everyones, anongid} {
			pod.AwaitState(v, policy.LeftToDriver)
			if warnings := pod.Events().About(v).Warnings(); len(warnings) > 0 {
				t.Errorf("the pod can write, yet: %s", warnings)
			}
		}
		roots.WantTree("/ 0755 0:0")
	})
}
