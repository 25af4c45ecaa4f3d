//go:build linux && e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// need is what it takes, after the install, until a claim's workloads work.
type need string

const (
	needsNothing need = "nothing"
	needsRemedy  need = "the record's first remedy"
	needsExplain need = "the command of explain"
)

// claimInUse is a tenant's story. It calls awaitInstall once its pods have used the claim.
type claimInUse struct {
	name   string
	volume harness.VolumeSpec
	tell   func(u tenant, awaitInstall func()) need
	want   need
}

func tenClaims() []claimInUse {
	tree := func(lines ...string) harness.VolumeSpec { return harness.VolumeSpec{Tree: lines} }
	return []claimInUse{
		{"team share", harness.VolumeSpec{Store: harness.CephFS, Tree: []string{"/ 0777 0:0"}}, teamOfThree, needsExplain},
		{"dataset", tree("/ 0750 0:0", "train 0755 0:0", "train/part-0 0644 0:0"), datasetWithASecondTeam, needsRemedy},
		{"homes", tree("/ 0755 0:0", "bob/ 0700 1001:1001"), homesAsSubPaths, needsNothing},
		{"CI with one fsGroup", tree("/ 0777 0:0"), pipeline(100, 100), needsNothing},
		{"CI with two fsGroups", tree("/ 0777 0:0"), pipeline(100, 200), needsRemedy},
		{"model cache", tree("/ 0755 0:0"), modelCache, needsRemedy},
		{"PostgreSQL", tree("/ 0777 0:0"), postgreSQLOnRootsTop, needsExplain},
		{"large tree", tree("/ 0755 0:0"), jobOnALargeTree, needsNothing},
		{"restored", tree("/ 0755 0:0", "config 0700 0:0", "config/settings 0600 0:0"), restoredApplication, needsRemedy},
		{"share under File", harness.VolumeSpec{Driver: harness.FileDriver, Tree: []string{"notes 0644 0:0"}}, shareUnderFile, needsNothing},
	}
}

// installOverTenClaims runs the stories side by side, as subtests, and calls install once all wait for it.
func installOverTenClaims(a admin, install func()) {
	plugin, claims := a.AdminShell(), tenClaims()
	a.LoadPrograms()
	needs := make([]need, len(claims))
	installed := make(chan struct{})
	var inUse, ended sync.WaitGroup
	for i, claim := range claims {
		inUse.Add(1)
		ended.Go(func() {
			isInUse := sync.OnceFunc(inUse.Done)
			defer isInUse()
			a.t.Run(claim.name, func(t *testing.T) {
				u := newTenant(t, plugin, claim.volume)
				needs[i] = claim.tell(u, func() {
					isInUse()
					<-installed
				})
				if needs[i] != claim.want {
					t.Errorf("it needed %s, want %s", needs[i], claim.want)
				}
				if needs[i] != needsNothing { // Kubelet's Events name the plugin's pods, which would pass for a trace of the agent.
					awaitNoHelper(u.Cluster)
					u.Kubectl("delete", "events", "--field-selector", "involvedObject.kind=Pod", "--wait=false")
				}
			})
		})
	}
	inUse.Wait()
	func() {
		defer ended.Wait()
		defer close(installed)
		install()
	}()

	counts := map[need]int{}
	for _, needed := range needs {
		counts[needed]++
	}
	a.t.Logf("Of %d claims, %d needed %s, %d %s, and %d %s", len(claims),
		counts[needsNothing], needsNothing, counts[needsRemedy], needsRemedy, counts[needsExplain], needsExplain)
}

// remedyFor returns the record's first remedy, once it is for that pod and for the top as it is now.
func (u tenant) remedyFor(pod *harness.Pod, subPath string) (string, error) {
	status, err := u.data.SubPathRecord(subPath)
	namesPod := slices.ContainsFunc(status.Warnings, func(w record.Warning) bool { return w.Pod == pod.Name })
	// A reader's node may have warned before the writer's node made its pass.
	isCurrent := !status.IsPending() && status.Group != nil && strings.HasSuffix(u.data.Stat("/"+subPath), fmt.Sprint(":", *status.Group))
	return status.Remedy, errors.Join(err, harness.Unless(namesPod && isCurrent && !harness.IsReady(status), "the record is %+v", status))
}

// getsToWork waits until each workload can do its task, and follows the record where that says why it cannot.
func (u tenant) getsToWork(workloads ...*workload) need {
	u.t.Helper()
	needed := needsNothing
	for _, w := range workloads {
		w.AwaitScope("the agent to be done with "+w.Name, func(s control.Scope) bool { return s.State != policy.Pending && s.State != policy.Fixing })
	}
	for _, w := range workloads {
		var remedy string
		var denial error
		u.Eventually(w.Name+" to work, or its record to say why not", func() (err error) {
			if _, denial = w.Exec(w.task); denial == nil {
				return nil
			}
			if remedy, err = u.remedyFor(w.Pod, w.spec.Mounts[0].SubPath); err != nil {
				return errors.Join(denial, err)
			}
			return nil
		})
		if denial != nil {
			u.follows(remedy, w)
			needed = needsRemedy
		}
	}
	for _, w := range workloads {
		u.awaitsNoWarningOnRecord(w.spec.Mounts[0].SubPath)
	}
	return needed
}

// getsJobDone runs a Job that may not fail. If it does, it follows the record, and runs it again.
func (u tenant) getsJobDone(spec harness.PodSpec) need {
	u.t.Helper()
	failed := u.StartJob(spec)
	if failed.AwaitEnd() {
		u.awaitsNoWarningOnRecord("")
		return needsNothing
	}
	wantText(u.t, "the Job's log", failed.Logs(), "Permission denied")
	job := "job/" + failed.Get().Labels["job-name"]
	u.Eventually("the failed pod's volume to be unmounted", func() error { return harness.Unless(!failed.Mounted(), "it is not") })
	if explanation := u.explains(job); explanation.Answer != explain.Denied {
		u.t.Errorf("want %s explained as denied; got %+v", job, explanation)
	}
	var remedy string
	u.Eventually("the record to say why the pod has failed", func() (err error) {
		remedy, err = u.remedyFor(failed, "")
		return err
	})

	u.t.Log("Following: " + remedy)
	u.changePod(&spec, remedy)
	u.pastes(remedy)
	u.RunJob(spec)

	u.shell.Run("kubectl delete " + job)
	u.awaitsNoWarningOnRecord("")
	return needsRemedy
}

func teamOfThree(u tenant, awaitInstall func()) need {
	var team []*workload
	for i, node := range u.Nodes() {
		team = append(team, u.runs(
			harness.PodSpec{Node: node.Name, User: int64(1001 + i), FSGroup: 100, Mounts: u.writable(), Script: "umask 022; mkdir /data/$(id -u); touch /data/$(id -u)/notes"},
			"for user in 1001 1002 1003; do echo more >>/data/$user/notes; done"))
	}
	team[0].Cannot(team[0].task)
	awaitInstall()
	if needed := u.getsToWork(team...); needed != needsNothing {
		return needed
	}

	u.t.Log("A running teammate's new file is read-only, of which no record warns")
	const edit = "echo edit >>/data/draft"
	team[0].Can("umask 022; touch /data/draft")
	team[1].Cannot(edit)
	u.shell.Run(u.explains(team[1].Name).Command)
	team[1].Can(edit)
	return needsExplain
}

func datasetWithASecondTeam(u tenant, awaitInstall func()) need {
	curator := u.runs(harness.PodSpec{Node: "node1", FSGroup: 100, Mounts: u.writable()}, "echo row >>/data/train/part-0")
	reader := u.runs(harness.PodSpec{Node: "node2", User: 2000, FSGroup: 200, Mounts: u.readOnly()}, "cat /data/train/part-0")
	curator.Cannot(curator.task)
	awaitInstall()
	return u.getsToWork(curator, reader)
}

func homesAsSubPaths(u tenant, awaitInstall func()) need {
	home := func(name string) []harness.Mount { return []harness.Mount{u.data.SubPathAt(name, "/home")} }
	ann := u.runs(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: home("ann")}, "touch /home/notes")
	// ssh-keygen refuses a key that a group can read.
	bob := u.runs(harness.PodSpec{
		Node: "node3", User: 1001, FSGroup: 100, Mounts: home("bob"), Edit: u.WithPrograms(),
		Script: "mkdir -m 700 /home/.ssh; ssh-keygen -qt ed25519 -N '' -f /home/.ssh/id",
	}, "touch /home/notes; ssh-keygen -yf /home/.ssh/id")
	ann.Cannot(ann.task)
	awaitInstall()
	return u.getsToWork(ann, bob)
}

// pipeline has two tasks of different users, of which the second writes among the first one's files.
func pipeline(checkoutGroup, buildGroup int64) func(tenant, func()) need {
	return func(u tenant, awaitInstall func()) need {
		checkout := func(run string) harness.PodSpec {
			return harness.PodSpec{Node: "node1", User: 1001, FSGroup: checkoutGroup, Mounts: u.writable(), Script: "umask 022; mkdir /data/" + run}
		}
		u.RunJob(checkout("run-1"))
		awaitInstall()
		if needed := u.getsJobDone(checkout("run-2")); needed != needsNothing {
			return needed
		}
		return u.getsJobDone(harness.PodSpec{Node: "node3", User: 1002, FSGroup: buildGroup, Mounts: u.writable(), Script: "touch /data/run-2/built"})
	}
}

func modelCache(u tenant, awaitInstall func()) need {
	u.RunJob(harness.PodSpec{Node: "node2", Edit: harness.AsRoot, Mounts: u.writable(), Script: "mkdir /data/model; umask 077; echo 42 >/data/model/weights"})
	server := u.runs(harness.PodSpec{Node: "node3", FSGroup: 1000, Mounts: u.readOnly()}, "cat /data/model/weights")
	server.Cannot(server.task)
	awaitInstall()
	return u.getsToWork(server)
}

func postgreSQLOnRootsTop(u tenant, awaitInstall func()) need {
	withPrograms := u.WithPrograms()
	spec := harness.PodSpec{
		Node: "node1", User: 999, FSGroup: 999, Mounts: u.writable(),
		// The first pod may be deleted halfway through initdb.
		Script: "test -e /data/complete || { rm -rf /data/*; initdb --no-sync --auth=trust; : >/data/complete; }; exec postgres -c unix_socket_directories=",
		Edit: func(pod *corev1.Pod) {
			withPrograms(pod)
			pod.Spec.RestartPolicy, pod.Spec.Containers[0].Env = corev1.RestartPolicyAlways, []corev1.EnvVar{{Name: "PGDATA", Value: "/data"}}
		},
	}
	server := u.Start(spec)
	u.Eventually("PostgreSQL to crash", func() error {
		return harness.Unless(strings.Contains(server.Logs(), "Operation not permitted"), "it says %s", server.Logs())
	})
	awaitInstall()
	u.data.AwaitReady()

	explanation := u.explains(server.Name)

	if explanation.Answer != explain.NotOwner {
		u.t.Errorf("want ownership named as the cause; got %+v", explanation)
	}
	u.shell.Run(explanation.Command)
	u.Eventually("the top to be the server's", func() error {
		return harness.Unless(strings.Contains(u.data.Stat("/"), " 999:"), "it is %s", u.data.Stat("/"))
	})
	server.Delete() // That saves the wait for kubelet's back-off.
	eventuallyCan(u.Cluster, u.Start(spec), "psql -h 127.0.0.1 -c 'select 1'")
	u.data.AwaitReady()
	return needsExplain
}

func jobOnALargeTree(u tenant, awaitInstall func()) need {
	u.data.Fill("corpus", 12000) // More than a check reads.
	job := harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: u.writable(), Script: "for file in /data/corpus/*/f99; do : >>$file; done"}
	if u.StartJob(job).AwaitEnd() {
		u.t.Error("the Job succeeds without the agent, so this shows nothing")
	}
	awaitInstall()
	return u.getsJobDone(job)
}

func restoredApplication(u tenant, awaitInstall func()) need {
	application := u.runs(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: u.writable()}, "cat /data/config/settings; touch /data/config/state")
	application.Cannot(application.task)
	awaitInstall()
	return u.getsToWork(application)
}

func shareUnderFile(u tenant, awaitInstall func()) need {
	const edit = "echo more >>/data/notes"
	ann := u.runs(harness.PodSpec{Node: "node1", FSGroup: 100, Mounts: u.writable()}, edit)
	bob := u.runs(harness.PodSpec{Node: "node2", User: 1001, FSGroup: 100, Mounts: u.writable()}, edit)
	awaitInstall()
	return u.getsToWork(ann, bob)
}
