package plugin

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// visit is one run of `nodeagent undo` on one node.
type visit struct {
	history.Site
	// needsHelper says that a helper pod mounts the whole volume for it.
	needsHelper bool
	// passes names those that it is expected to undo.
	passes sets.Set[string]
}

// visits returns all possible visits, best first: through a running pod's mount, then with a helper
// on a node that is known to reach the storage, and then with a helper on any other agent's node.
func (c *undoCall) visits(ctx context.Context, h volumeHistory) (visits []visit, _ error) {
	writers, err := c.writers(ctx, c.claim)
	if err != nil {
		return nil, err
	}
	mounts := map[string][]string{}
	for _, w := range writers {
		subPaths, _ := w.scopes(c.claim.Name)
		for _, subPath := range subPaths {
			if w.object.DeletionTimestamp == nil && record.Overlap(subPath, c.subPath) {
				mounts[w.object.Spec.NodeName] = append(mounts[w.object.Spec.NodeName], subPath)
			}
		}
	}
	nodes := slices.Sorted(maps.Keys(mounts))
	for _, node := range nodes {
		visits = append(visits, visit{Site: history.Site{Node: node, Mounts: mounts[node], GoneNodes: h.goneNodes}})
	}
	for _, pass := range slices.Backward(h.passes) {
		nodes = append(nodes, pass.Node)
	}
	seen := sets.New[string]()
	for _, node := range append(nodes, slices.Sorted(maps.Keys(c.nodes.agents))...) {
		if !seen.Has(node) {
			seen.Insert(node)
			visits = append(visits, visit{Site: history.Site{Node: node, Mounts: []string{""}, GoneNodes: h.goneNodes}, needsHelper: true})
		}
	}
	return visits, nil
}

// tries has, for each pass, the nodes that were to undo it.
type tries map[string][]string

func (t tries) add(v *visit) {
	for name := range v.passes {
		t[name] = append(t[name], v.Node)
	}
}

// allow reports whether a pass may be tried on a node. It is tried on any one node, and if that fails,
// on the node that made it: a device, for example, is restored only from that node's own journal.
func (t tries) allow(pass history.Pass, node string) bool {
	if t[pass.Name] == nil {
		return true
	}
	return node == pass.Node && !slices.Contains(t[pass.Name], node)
}

// next returns the visit that undoes the most passes, or nil if none undoes any.
func (c *undoCall) next(ctx context.Context, passes history.Passes, visits []visit, tried tries) (*visit, error) {
	var useful []visit
	for _, v := range visits {
		v.passes = sets.New[string]()
		for _, step := range passes.Plan(c.subPath, v.Site) {
			if step.Obstacle == history.NoObstacle && tried.allow(step.Pass, v.Node) {
				v.passes.Insert(step.Name)
			}
		}
		if len(v.passes) > 0 {
			useful = append(useful, v)
		}
	}
	slices.SortStableFunc(useful, func(a, b visit) int { return len(b.passes) - len(a.passes) })
	return c.nodes.firstUsable(ctx, useful)
}

// plan describes the undo as it goes if each visit succeeds. It also returns the passes that are then left.
func (c *undoCall) plan(ctx context.Context, h volumeHistory) (described string, left []history.Step, _ error) {
	visits, err := c.visits(ctx, h)
	if err != nil {
		return "", nil, err
	}
	steps, how := h.left(c.subPath), map[string]string{}
	for {
		v, err := c.next(ctx, h.passes, visits, nil)
		if err != nil {
			return "", nil, err
		} else if v == nil {
			break
		}
		for name := range v.passes {
			how[name] = "on node " + v.Node + ", where a pod mounts the claim"
			if v.needsHelper {
				how[name] = "on node " + v.Node + ", where a short-lived pod will mount the claim"
			}
		}
		h.passes = slices.DeleteFunc(slices.Clone(h.passes), func(pass history.Pass) bool { return v.passes.Has(pass.Name) })
	}
	var d description
	d.line("Passes to undo in %s, newest first:", c.subject())
	for i, step := range steps {
		d.line("  %d. %s: %s", i+1, describePass(step.Pass), cmp.Or(how[step.Name], "CANNOT BE UNDONE"))
	}
	return d.String(), h.left(c.subPath), nil
}

func (c *undoCall) subject() string {
	if c.subPath == "" {
		return c.claim.String()
	}
	return c.claim.String() + ", within " + scopeName(c.subPath)
}
