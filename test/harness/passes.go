//go:build linux

package harness

import (
	"regexp"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// Pass is one that has ended, from an agent's log. Unlike the metrics, that tells the volumes apart.
type Pass struct {
	Node, Result string
	Ended        time.Time
	Took         time.Duration
}

// Passes returns the passes over any scope of the volume, in the order in which they ended.
func (v *Volume) Passes() []Pass {
	v.c.t.Helper()
	line := regexp.MustCompile(`(?m)^time=(\S+) .*msg="A pass ended".* result=(\S+) namespace=` + v.c.Namespace + ` .* claim=` + v.Claim + ` .* took=(\S+)`)
	var passes []Pass
	for _, node := range v.c.Nodes() {
		for _, fields := range line.FindAllStringSubmatch(node.Agent().Logs(), -1) {
			ended, err := time.Parse(time.RFC3339, fields[1])
			v.c.Must(err)
			took, err := time.ParseDuration(fields[3])
			v.c.Must(err)
			passes = append(passes, Pass{Node: node.Name, Result: fields[2], Ended: ended, Took: took})
		}
	}
	slices.SortFunc(passes, func(a, b Pass) int { return a.Ended.Compare(b.Ended) })
	return passes
}

// AwaitPasses waits until that many passes have ended, and fails the test if more have.
func (v *Volume) AwaitPasses(want int) (passes []Pass) {
	v.c.t.Helper()
	v.c.Eventually("the passes over "+v.Claim, func() error {
		passes = v.Passes()
		return Unless(len(passes) >= want, "%d of %d have ended", len(passes), want)
	})
	v.c.Must(Unless(len(passes) == want, "want %d passes over %s; got %+v", want, v.Claim, passes))
	return passes
}

// WantNoMorePasses fails the test if a pass beyond that many ends just after the shortest pause, or the
// record says that one waits for a longer pause. A pass that never comes gives no sign to wait for.
func (v *Volume) WantNoMorePasses(want int) {
	v.c.t.Helper()
	passes := v.AwaitPasses(want)
	time.Sleep(time.Until(passes[want-1].Ended.Add(record.ShortestPause + 2*time.Second)))
	status, err := v.Record()
	if !apierrors.IsNotFound(err) {
		v.c.Must(err)
	}
	lastCompleted := passes[want-1].Result == string(report.PassFixed) // One that was stopped stays pending itself.
	v.c.Must(Unless(!lastCompleted || !status.IsPending(), "want %d passes over %s; another is pending: %+v", want, v.Claim, status))
	v.AwaitPasses(want)
}

// Walkers names the nodes that hold a Lease which the volume's PV owns.
func (v *Volume) Walkers() []string {
	v.c.t.Helper()
	list, err := v.c.Client.CoordinationV1().Leases(AgentNamespace).List(v.c.ctx(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/managed-by=" + agentName})
	v.c.Must(err)
	var nodes []string
	for _, lease := range slices.DeleteFunc(list.Items, v.disowns) {
		nodes = append(nodes, *lease.Spec.HolderIdentity)
	}
	return nodes
}

func (v *Volume) disowns(lease coordinationv1.Lease) bool {
	return !slices.ContainsFunc(lease.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Name == v.PV })
}

// AwaitWalkers waits until just these nodes hold the volume's Leases: with no argument, until no Lease is left.
func (v *Volume) AwaitWalkers(nodes ...string) {
	v.c.t.Helper()
	v.c.Eventually("the Leases of "+v.Claim+" to be held by ["+strings.Join(nodes, " ")+"]", func() error {
		got := v.Walkers()
		return Unless(slices.Equal(got, nodes), "they are held by %v", got)
	})
}
