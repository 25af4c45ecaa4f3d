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

// visit is one run of `nodeagent undo`.
type visit struct {
	history.Site
	// needsHelper says that a helper pod mounts the whole volume for it.
	needsHelper bool
	// passes names those that it is expected to undo.
	passes sets.Set[string]
}

// visits returns the possible ones. First come those that need no helper, and then the nodes that are known to reach the storage.
func (c *undoCall) visits(ctx context.Context, h volumeHistory) (visits []visit, _ error) {
	users, err := c.users(ctx, c.claim)
	if err != nil {
		return nil, err
	}
	mounts := map[string][]string{}
	for _, u := range users {
		subPaths, _ := u.scopes(c.claim.Name)
		for _, subPath := range subPaths {
			if u.object.DeletionTimestamp == nil && record.Overlap(subPath, c.subPath) {
				mounts[u.object.Spec.NodeName] = append(mounts[u.object.Spec.NodeName], subPath)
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

// next returns the visit that undoes the most passes, or nil. A pass is tried on one node, and then on its own:
// a device, for one, is restored only from that node's file.
func (c *undoCall) next(ctx context.Context, passes history.Passes, visits []visit, tried tries) (*visit, error) {
	var useful []visit
	for _, v := range visits {
		v.passes = sets.New[string]()
		for _, step := range passes.Plan(c.subPath, v.Site) {
			isUntried := tried[step.Name] == nil || step.Node == v.Node && !slices.Contains(tried[step.Name], v.Node)
			if step.Obstacle == history.NoObstacle && isUntried {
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
