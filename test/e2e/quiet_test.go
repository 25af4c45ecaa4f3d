//go:build linux && (e2e || soak)

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// requestsOf counts a node's requests by verb and resource. It leaves out those that are
// about other volumes than these: an agent tidies a record for some seconds after its pod.
func requestsOf(c *harness.Cluster, node harness.Node, since time.Time, volumes ...*harness.Volume) map[string]int {
	counts := map[string]int{}
	for _, r := range c.Requests(since) {
		if r.Node() == node.Name && !aboutOtherVolume(c, r, volumes) {
			counts[r.Verb+" "+r.ObjectRef.Resource]++
		}
	}
	return counts
}

func aboutOtherVolume(c *harness.Cluster, r harness.Request, volumes []*harness.Volume) bool {
	about := r.ObjectRef
	otherName := about.Name != "" && !slices.ContainsFunc(volumes, func(v *harness.Volume) bool { return about.Name == v.Claim || about.Name == v.PV })
	otherNamespace := about.Namespace != "" && about.Namespace != c.Namespace
	switch about.Resource {
	case "volumeownerships", "persistentvolumeclaims", "persistentvolumes":
		return otherName || otherNamespace
	case "pods":
		return otherNamespace
	default:
		return false
	}
}

// awaitEventsSent waits until the node's agent has had that many Events accepted.
func awaitEventsSent(c *harness.Cluster, agent *harness.Agent, want float64) {
	c.Eventually("the agent's Events", func() error {
		sent := agent.Metrics()[`events_total{result="sent"}`]
		return harness.Unless(sent >= want, "%v of %v are sent", sent, want)
	})
}

func idleAndRestartedAgentWritesNothing(t *testing.T, c *harness.Cluster, node harness.Node) {
	server, agent := c.FaultFS(), node.Agent()
	fixed := c.Volume(harness.VolumeSpec{FaultFS: server, Tree: []string{"notes 0644 0:0"}})
	taken := c.Volume(harness.VolumeSpec{Tree: []string{"/ 2770 0:200"}})
	pod := mountOn(c, node.Name, fixed, taken)
	for reason, v := range map[string]*harness.Volume{"Fixed": fixed, "GroupConflict": taken} {
		pod.AwaitEvent(reason)
		c.AwaitEvent(reason+" on the Node", func() harness.Events { return node.Events().Reason(reason).Containing(v.PV) })
	}
	fixed.AwaitWalkers()
	fixed.AwaitReady()
	taken.AwaitRecord("to name the conflict", func(s record.Status) bool { return s.State == policy.GroupConflict })
	c.Must(server.ResetStats())
	began := time.Now()

	agent.Restart(syscall.SIGTERM)

	awaitScopeCount(c, agent, policy.UpToDate, 1)
	awaitScopeCount(c, agent, policy.GroupConflict, 1)
	want := map[string]int{
		"list pods": 2, "watch pods": 1, // One list asks whether the Warning's pod still runs.
		"list csidrivers": 1, "watch csidrivers": 1, "list leases": 1,
		"list persistentvolumeclaims": 2, "watch persistentvolumeclaims": 2, "list persistentvolumes": 2, "watch persistentvolumes": 2,
		"list volumeownerships": 3, "watch volumeownerships": 2, // One list is for the node's own Warnings.
		"list volumeownershippasses": 1, // For those that a kill has left without an end.
		"create events":              3, // The Warning, for the pod, the claim and the Node. The API server has them, and refuses them.
	}
	c.Eventually("the agent to have made the requests of its start", func() error {
		got := requestsOf(c, node, began, fixed, taken)
		return harness.Unless(maps.Equal(got, want), "it has made %v, want %v", got, want)
	})
	// Nothing but the agent's next routine look reaches this storage.
	settled, err := server.Stats()
	c.Must(err)
	c.Eventually("a routine look", func() error {
		stats, err := server.Stats()
		return errors.Join(err, harness.Unless(stats.Total() > settled.Total(), "there has been none"))
	})
	if got := requestsOf(c, node, began, fixed, taken); !maps.Equal(got, want) {
		t.Errorf("a restart and an idle period cost %v, want %v", got, want)
	}
	if events := pod.Events().Reason("GroupConflict"); len(events) != 1 {
		t.Errorf("the Warning was repeated: %s", events)
	}
	if stats, err := server.Stats(); err != nil || stats.Changes() > 0 {
		t.Errorf("the volume was written to: %v (%v)", stats.Calls, err)
	}
}

// volumeCosts measures the requests for one new pod's volume of each kind.
func volumeCosts(c *harness.Cluster, node harness.Node) (finished, empty, withData map[string]int) {
	agent := node.Agent()
	cost := func(files int, events float64, tree ...string) map[string]int {
		v := c.Volume(harness.VolumeSpec{Tree: tree})
		v.Fill("", files)
		before, began := agent.Metrics(), time.Now()
		mountOn(c, node.Name, v)
		awaitScopeCount(c, agent, policy.UpToDate, 1+int(before[`scopes{state="UpToDate"}`]))
		awaitEventsSent(c, agent, before[`events_total{result="sent"}`]+events)
		v.AwaitWalkers()
		if events > 0 {
			v.AwaitReady()
		}
		var counts map[string]int
		c.Eventually("the audit log", func() error {
			counts = requestsOf(c, node, began, v)
			// The watches that last for good are renewed every few minutes.
			maps.DeleteFunc(counts, func(request string, _ int) bool { return request == "watch pods" || request == "watch csidrivers" })
			return harness.Unless(counts["watch persistentvolumes"] > 0 && counts["watch persistentvolumeclaims"] > 0 && counts["watch volumeownerships"] > 0 &&
				(events == 0 || counts["create volumeownerships"] > 0) && (files == 0 || counts["update volumeownerships"] > 0) &&
				counts["create events"] >= int(events) && counts["delete leases"] >= counts["create leases"], "it has only %v", counts)
		})
		return counts
	}
	return cost(0, 0, "/ "+finishedTop), cost(0, 2), cost(300, 2)
}

// allowUpTo has want expect as many of a request as there were, up to a limit.
func allowUpTo(want, got map[string]int, request string, most int) {
	if got[request] > 0 {
		want[request] = min(got[request], most)
	}
}

func volumeCostsAFewRequests(t *testing.T, c *harness.Cluster, node harness.Node) {
	finished, empty, withData := volumeCosts(c, node)

	want := map[string]int{
		"list persistentvolumeclaims": 1, "watch persistentvolumeclaims": 1, "list persistentvolumes": 1, "watch persistentvolumes": 1,
		"list volumeownerships": 1, "watch volumeownerships": 1,
	}
	if !maps.Equal(finished, want) {
		t.Errorf("a finished volume costs %v, want %v", finished, want)
	}
	// A record that the watch has yet to bring is read before it is written.
	allowUpTo(want, empty, "get volumeownerships", 1)
	if want["create events"], want["create volumeownerships"] = 2, 1; !maps.Equal(empty, want) {
		t.Errorf("an empty volume costs %v, want %v", empty, want)
	}
	// A walk reads the claim, its PV and its records, and writes its beginning and its end. One that lasts a second writes a checkpoint too.
	want["get volumeownerships"], want["list volumeownerships"] = 1, 2
	want["list persistentvolumeclaims"], want["list persistentvolumes"] = 2, 2
	want["list pods"] = 1 // A pod in group 0 would lose the top, which is 0750 0:0.
	allowUpTo(want, withData, "update volumeownerships", 2)
	// It lists the passes before and after, and for a journal of over 1 KiB the claim's copies. It writes its own at both ends.
	allowUpTo(want, withData, "list volumeownershippasses", 3)
	want["create volumeownershippasses"], want["update volumeownershippasses"] = 1, 1
	if want["create leases"], want["list leases"], want["delete leases"] = 1, 1, 1; !maps.Equal(withData, want) {
		t.Errorf("a volume with data costs %v, want %v", withData, want)
	}
}

func TestAgentAsksOnlyForItsOwnAndSignsAllItMakes(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{})
	pod := mountOn(c, "node3", data.Volume)
	data.AwaitWalk(100)
	leases, err := c.Client.CoordinationV1().Leases(harness.AgentNamespace).List(t.Context(), metav1.ListOptions{})
	c.Must(err)
	var pass metav1.PartialObjectMetadata
	c.Must(json.Unmarshal([]byte(c.Kubectl("--namespace", harness.AgentNamespace, "get", "vpass", data.History()[0].Name, "-o", "json", "--show-managed-fields")), &pass))
	data.SpeedUp()
	onPod := pod.AwaitEvent("Fixed")
	var ownership metav1.PartialObjectMetadata
	c.Must(json.Unmarshal([]byte(c.Kubectl("get", "vown", data.Claim, "-o", "json", "--show-managed-fields")), &ownership))
	onNode := c.AwaitEvent("on the Node", func() harness.Events { return pod.Node.Events().Containing(data.PV) })

	made := []metav1.ObjectMeta{onPod.ObjectMeta, onNode.ObjectMeta, ownership.ObjectMeta, pass.ObjectMeta}
	for _, lease := range leases.Items {
		if owners := lease.OwnerReferences; len(owners) != 1 || owners[0].Kind != "PersistentVolume" {
			t.Errorf("Lease %s has the owners %v", lease.Name, owners)
		}
		made = append(made, lease.ObjectMeta)
	}
	if len(leases.Items) == 0 || onPod.ReportingInstance != "node3" || onPod.ReportingController != "rwx-fsgroup" {
		t.Errorf("want a Lease, and an Event that names its sender; got %d and %+v", len(leases.Items), onPod)
	}
	for _, object := range made {
		if object.Labels["app.kubernetes.io/managed-by"] != "rwx-fsgroup" || len(object.ManagedFields) != 1 || object.ManagedFields[0].Manager != "rwx-fsgroup" {
			t.Errorf("%s has the labels %v and the managers %v", object.Name, object.Labels, object.ManagedFields)
		}
	}

	// The audit log holds the requests of all tests so far.
	for _, r := range c.Requests(time.Time{}) {
		if r.Node() != "" && r.UserAgent != policyTestAgent && (!strings.HasPrefix(r.UserAgent, "rwx-fsgroup/") || !keepsToItsOwn(r)) {
			t.Fatalf("%v, by %s", r, r.UserAgent)
		}
	}
}

func keepsToItsOwn(r harness.Request) bool {
	uri, err := url.Parse(r.RequestURI)
	if err != nil {
		return false
	}
	switch selector := uri.Query().Get("fieldSelector"); r.ObjectRef.Resource {
	case "csidrivers":
		return !r.IsWrite()
	case "pods":
		isRelease := r.Verb == "patch" && strings.HasSuffix(uri.Path, "/status")
		return isRelease || !r.IsWrite() && (strings.HasPrefix(selector, "spec.nodeName=") || r.Verb == "list" && r.ObjectRef.Namespace != "")
	case "volumeownerships":
		labels := uri.Query().Get("labelSelector")
		if r.ObjectRef.Namespace == "" { // At its start, the agent looks for its own Warnings.
			return r.Verb == "list" && strings.HasPrefix(labels, "rwx-fsgroup/warned-by-")
		}
		ofOneClaim := strings.HasPrefix(selector, "metadata.name=") || r.Verb == "list" && strings.Contains(labels, record.ClaimLabel+"=")
		return r.Verb != "list" && r.Verb != "watch" || ofOneClaim
	case "persistentvolumeclaims", "namespaces":
		return !r.IsWrite() && strings.HasPrefix(selector, "metadata.name=")
	case "persistentvolumes": // Before a pin takes a volume from a group, the agent pages through them for another with its handle.
		return !r.IsWrite() && (strings.HasPrefix(selector, "metadata.name=") || r.Verb == "list" && uri.Query().Has("limit"))
	case "volumeownershippasses":
		isOfAll := r.Verb == "list" && !uri.Query().Has("labelSelector")
		return r.ObjectRef.Namespace == harness.AgentNamespace && r.Verb != "watch" && !isOfAll
	case "nodes":
		return r.Verb == "get"
	case "leases":
		return r.ObjectRef.Namespace != "" && r.Verb != "watch"
	default:
		return r.ObjectRef.Resource == "events" && r.Verb == "create"
	}
}

// A Node's Events lie in the namespace default.
func TestNodesEventsNameNothingOfATenant(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	volumes := c.Volumes(
		harness.VolumeSpec{Name: "payroll", Tree: []string{"notes 0644 0:0", "salaries 0600 7:7", "bonuses 0640 7:7"}},
		harness.VolumeSpec{Name: "merger", Tree: []string{"/ 2770 0:200"}})
	pod := c.Start(harness.PodSpec{Name: "accountant", Node: "node2", FSGroup: 100, Mounts: harness.MountAll(volumes...), Edit: harness.NeverStart})
	wantText(t, "the pod's Event", pod.AwaitEvent("Fixed").Message, "payroll")
	volumes[0].AwaitLeft("private", "salaries")
	volumes[0].AwaitLeft("closed", "bonuses")
	c.Kubectl("--namespace", "default", "create", "rolebinding", c.Namespace, "--clusterrole=view", "--user=outsider")
	t.Cleanup(func() { c.Kubectl("--namespace", "default", "delete", "rolebinding", c.Namespace) })

	var seen string
	c.Eventually("the outsider to see the Events of both volumes", func() (err error) {
		seen, err = c.TryKubectl("--namespace", "default", "--as=outsider", "get", "events", "-o", "json")
		both := strings.Contains(seen, volumes[0].PV+": a pass for group 100") && strings.Contains(seen, volumes[1].PV+": GroupConflict")
		return errors.Join(err, harness.Unless(both, "one is missing"))
	})

	for _, name := range []string{c.Namespace, "accountant", string(pod.UID), "payroll", "merger", "salaries", "bonuses"} {
		if strings.Contains(seen, name) {
			t.Errorf("the Events in default name %s", name)
		}
	}
}

// client-go's recorder would have dropped all but the first 25.
func TestHundredthEventOnANodeArrives(t *testing.T) {
	t.Parallel()
	const scopes = 100
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{})
	var mounts []harness.Mount
	for i := range scopes {
		mounts = append(mounts, data.SubPathAt(fmt.Sprint(i), fmt.Sprint("/data/", i)))
	}

	pod := c.Start(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: mounts})

	c.Eventually("an Event on the Node for each subPath", func() error {
		got := len(pod.Node.Events().Reason("Fixed").Containing(data.PV))
		return harness.Unless(got == scopes, "it has %d", got)
	})
}

// podsLeaveNothingBehind runs pods ten at a time, each on a volume that needs a pass. Half of those hold data.
func podsLeaveNothingBehind(pods int) func(*testing.T, *harness.Cluster, harness.Node) {
	return func(t *testing.T, c *harness.Cluster, node harness.Node) {
		agent := node.Agent()
		holdings := func() map[string]int {
			m := agent.Metrics()
			return map[string]int{
				"goroutines": int(m["go_goroutines"]), "descriptors": int(m["process_open_fds"]),
				"cached objects": int(m["cached_objects"]), "series": len(m),
			}
		}
		before := holdings()

		for range pods / 10 {
			volumes := c.Volumes(slices.Repeat([]harness.VolumeSpec{{}, {Tree: []string{"notes 0644 0:0"}}}, 5)...)
			var batch []*harness.Pod
			for _, v := range volumes {
				batch = append(batch, c.Start(harness.PodSpec{Node: node.Name, FSGroup: 100, Mounts: harness.MountAll(v)}))
			}
			for i, pod := range batch {
				pod.AwaitSuccess()
				awaitWholeTree(t, volumes[i])
				volumes[i].AwaitWalkers()
			}
			c.DeletePods()
		}

		c.Eventually("the agent to hold no more than at first", func() error {
			after := holdings()
			for what := range before {
				if after[what] > before[what] {
					return fmt.Errorf("it had %v, and has %v", before, after)
				}
			}
			t.Logf("before %d pods: %v; after: %v, in %d KiB", pods, before, after, agent.Process().Status("VmRSS"))
			return nil
		})
	}
}
