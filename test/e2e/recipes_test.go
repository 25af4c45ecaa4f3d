//go:build linux && e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// recipe is a tenant who follows one, in a namespace that enforces the restricted standard.
// Its volumes begin as "0755 0:0", and its pods run Debian's programs.
type recipe struct {
	*harness.Cluster
	image string
}

func newRecipe(t *testing.T, store harness.Store) recipe {
	t.Helper()
	c := harness.New(t)
	c.EnforcePodSecurity(harness.Restricted)
	c.Apply(fmt.Sprintf(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s},
  provisioner: %s, parameters: {store: %s, mode: "0755"}}`, c.Namespace, harness.DefaultDriver, store))
	return recipe{c, c.LoadPrograms()}
}

// applies applies a file of deploy/examples, in which it changes only the images and the StorageClass.
func (u recipe) applies(example string, flags ...string) {
	manifest, err := os.ReadFile(filepath.Join(u.Checkout, "deploy", "examples", example))
	u.Must(err)
	manifest = regexp.MustCompile(`image: .*`).ReplaceAll(manifest, []byte("image: "+u.image))
	manifest = regexp.MustCompile(`storageClassName: .*`).ReplaceAll(manifest, []byte("storageClassName: "+u.Namespace))
	u.Apply(string(manifest), flags...)
}

func (u recipe) try(pod, script string) (string, error) {
	out, err := u.TryKubectl("exec", pod, "--", "sh", "-ec", script)
	return strings.TrimSpace(out), err
}

func (u recipe) runs(pod, script string) {
	_, err := u.try(pod, script)
	u.Must(err)
}

// awaitsOutput runs a script until it succeeds with that output.
func (u recipe) awaitsOutput(pod, script, want string) {
	u.Eventually(script+" in "+pod, func() error {
		got, err := u.try(pod, script)
		return errors.Join(err, harness.Unless(got == want, "got %q, want %q", got, want))
	})
}

// awaitsAgent waits until the agent has nothing left to do for a pod's volume.
func (u recipe) awaitsAgent(pod, claim string) {
	u.Pod(pod).AwaitScope("at rest", func(s control.Scope) bool {
		return s.Claim == claim && (s.State == policy.UpToDate || s.State == policy.Private)
	})
}

func (u recipe) wantsNoWarning() {
	warnings := u.Events().Warnings()
	u.Must(harness.Unless(len(warnings) == 0, "the agent warned: %s", warnings))
}

func TestRecipeForPostgreSQL(t *testing.T) {
	t.Parallel()
	u := newRecipe(t, harness.Local)
	u.applies("postgres.yaml")
	data := u.Claim("postgres")
	u.awaitsOutput("postgres-0", "psql -Atc 'select 1'", "1")
	u.runs("postgres-0", `psql -c "create table notes as select 'kept' as note"`)

	u.Kubectl("delete", "pod", "postgres-0")

	u.awaitsOutput("postgres-0", "psql -Atc 'table notes'", "kept")
	u.awaitsAgent("postgres-0", "postgres")
	private := regexp.MustCompile(` 0[67]00 999:999$`)
	for _, entry := range data.Tree() {
		if !private.MatchString(entry) {
			t.Fatalf("an entry is not the server's alone: %s", entry)
		}
	}
	u.wantsNoWarning()
}

func TestRecipeForHomes(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	u := newRecipe(t, harness.CephFS)
	u.applies("homes.yaml")
	homes := u.Claim("homes")
	users := []string{"ann", "bob"}
	for _, user := range users {
		u.awaitsOutput(user, "stat -c %U ~", user)
		u.awaitsAgent(user, "homes")
	}
	// Git refuses a repository, here the home itself, that another user owns.
	const commit = "cd; git -c user.name=ann -c user.email=ann@example.com commit -q --allow-empty -m work"
	u.runs("ann", "cd; mkdir -m 700 .ssh; ssh-keygen -qt ed25519 -N '' -f .ssh/id_ed25519; git init -q; "+commit+"; chmod 700 ~")
	u.runs("bob", "chmod 2700 ~") // What GNU's chmod 700 comes to, since it keeps setgid.

	t.Log("A teammate edits what was made under umask 022")
	u.awaitsAgent("ann", "team")
	u.runs("ann", "umask 022; mkdir /team/plans; echo ann >/team/plans/notes")
	u.awaitsOutput("bob", "touch /team/plans/bob; echo bob >>/team/plans/notes; head -n 2 /team/plans/notes", "ann\nbob")

	t.Log("The homes stay closed for new pods, and the key and the repository work")
	u.Kubectl("delete", "pod", "ann", "bob")
	u.applies("homes.yaml")
	u.awaitsOutput("ann", "ssh-keygen -yf ~/.ssh/id_ed25519 | cut -d' ' -f1", "ssh-ed25519") // It refuses a key that others can read.
	u.runs("ann", commit)
	for _, user := range users {
		u.awaitsOutput(user, "stat -c %U ~", user)
		u.awaitsAgent(user, "homes")
	}
	for name, want := range map[string]string{"/": "0755 0:0", "ann": "0700 1000:100", "bob": "2700 1001:100"} {
		if got := homes.Stat(name); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	u.wantsNoWarning()
}

func TestRecipeForARestore(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	u := newRecipe(t, harness.Local)
	u.applies("restored-app.yaml", "--selector", "!app")
	data := u.Claim("app")
	restore := func() {
		u.EnforcePodSecurity(harness.Baseline)
		u.applies("restore-job.yaml")
		u.Kubectl("wait", "--for=condition=Complete", "job/restore", "--timeout=2m")
		u.Kubectl("delete", "job/restore")
		u.EnforcePodSecurity(harness.Restricted)
	}
	wantReadableAndPrivate := func() {
		u.awaitsOutput("app-0", "cat /data/config/settings", "restored")
		if file := data.Stat("config/settings"); !strings.HasPrefix(file, "0600 1000:") {
			t.Errorf("the file is %s", file)
		}
	}

	t.Log("Into a new volume")
	restore()
	data.WantTree("/ 0755 0:0", "config 0700 0:0", "config/settings 0600 0:0")
	u.applies("restored-app.yaml")
	wantReadableAndPrivate()
	data.AwaitReady()
	u.wantsNoWarning()

	t.Log("Into a volume that is in use")
	restore()
	_, err := u.try("app-0", "cat /data/config/settings")
	wantText(t, "reading before the rescan", fmt.Sprint(err), "Permission denied")
	data.AnnotateClaim("rwx-fsgroup/rescan", "1")
	wantReadableAndPrivate()

	t.Log("The pod's next start needs no rescan")
	data.AwaitRecord("to have observed the rescan", func(s record.Status) bool { return s.ObservedRescan == "1" })
	restore()
	u.Kubectl("delete", "pod", "app-0")
	wantReadableAndPrivate()
	if restarts := u.Pod("app-0").Get().Status.ContainerStatuses[0].RestartCount; restarts != 0 {
		t.Errorf("the application failed %d times before it could read its settings", restarts)
	}

	t.Log("Into a volume that is maintained")
	data.AnnotateClaim("rwx-fsgroup/maintain", "true")
	restore()
	wantReadableAndPrivate()
}
