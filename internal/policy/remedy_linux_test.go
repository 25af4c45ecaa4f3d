package policy

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// site is a scene on real files. It plays the agent with real passes, and kubelet and kubectl too.
type site struct {
	*scene
	t   *testing.T
	dir string
}

func (s site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// newSite takes entries as found does. The top is "./".
func newSite(t *testing.T, parent string, tree []string, edits ...edit) site {
	s := site{scene: newScene(append([]edit{runAsGroup(1000)}, edits...)...), t: t}
	var err error
	s.dir, err = os.MkdirTemp(parent, "")
	s.must(err)
	for _, line := range tree {
		f := found(line)
		name := filepath.Join(s.dir, f.Path)
		if f.Type.IsDir() {
			s.must(os.MkdirAll(name, 0o700))
		} else {
			s.must(os.WriteFile(name, nil, 0o600))
		}
		s.must(errors.Join(os.Chown(name, int(f.UID), int(f.GID)), syscall.Chmod(name, uint32(f.Mode))))
	}
	return s
}

// openDir returns a directory that every user can reach.
func openDir(t *testing.T) string {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	if err := errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func (s site) withTree(work func(*perms.Tree) error) {
	s.t.Helper()
	tree, err := perms.Open(s.t.Context(), s.dir)
	s.must(err)
	s.must(errors.Join(work(tree), tree.Close()))
}

func (s site) probe() {
	s.withTree(func(tree *perms.Tree) (err error) {
		s.top.Top, err = tree.Look(s.t.Context(), Decide(s.Request, nil).Target)
		return err
	})
}

func (s site) pass(target perms.Target) {
	s.withTree(func(tree *perms.Tree) error {
		_, err := tree.Fix(s.t.Context(), target, perms.Options{})
		return err
	})
	s.probe()
}

// sync makes the pass that the table allows for a request, if any.
func (s site) sync(r Request) {
	s.probe()
	if d := Decide(r, &s.top); d.State == Fixing {
		s.pass(d.Target)
	}
}

// startPod has kubelet walk as under OnRootMismatch, and then the agent.
func (s site) startPod() {
	s.probe()
	if s.kubeletWalks() && !s.top.Finished(perms.Target{Group: *s.Pod.FSGroup}) {
		s.pass(perms.Target{Group: *s.Pod.FSGroup, Rule: perms.Kubelet})
	}
	s.KubeletDone, s.StartIsOver = true, false
	s.sync(s.Request)
	s.StartIsOver = true
}

func (s site) check() (c Checked) {
	s.probe()
	c.Top = s.top
	if target, made := CheckTarget(s.Request, s.top); made {
		s.withTree(func(tree *perms.Tree) (err error) {
			c.Findings, err = tree.Check(s.t.Context(), target, perms.CheckOptions{Size: 100, Matters: s.MayDeny})
			return err
		})
	}
	return c
}

// allows asks the kernel, on a thread with the pod's identity that ends afterwards.
func (s site) allows(name string, bits perms.Mode) bool {
	m := s.Pod.Mounts[0]
	groups := slices.Clone(s.Pod.Groups)
	if s.Volume.ExtraGroup != nil {
		groups = append(groups, *s.Volume.ExtraGroup)
	}
	// A descriptor leads past the directories above, which are entries of their own.
	descriptor, err := unix.Open(filepath.Join(s.dir, name), unix.O_PATH|unix.O_CLOEXEC, 0)
	s.must(err)
	defer unix.Close(descriptor)
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		_, _, groupsErr := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(unsafe.SliceData(groups))), 0)
		_, _, groupErr := unix.RawSyscall(unix.SYS_SETRESGID, uintptr(*m.Group), uintptr(*m.Group), uintptr(*m.Group))
		_, _, userErr := unix.RawSyscall(unix.SYS_SETRESUID, uintptr(*m.User), uintptr(*m.User), uintptr(*m.User))
		if groupsErr != 0 || groupErr != 0 || userErr != 0 {
			done <- fmt.Errorf("taking the pod's identity: %w, %w, %w", groupsErr, groupErr, userErr)
			return
		}
		done <- unix.Faccessat2(descriptor, "", uint32(bits), unix.AT_EMPTY_PATH)
	}()
	if err = <-done; !errors.Is(err, unix.EACCES) {
		s.must(err)
	}
	return err == nil
}

// annotate does what the kubectl commands do, and reports whether they ask for a rescan.
func (s site) annotate(remedy Remedy) (rescan bool) {
	for command := range strings.SplitSeq(remedy.Command, " && ") {
		object, pairs, _ := strings.Cut(strings.ReplaceAll(command, "$(date +%s)", "1"), " --overwrite ")
		annotations := s.Claim.Annotations
		if object == "kubectl annotate pv pv" {
			annotations = s.Volume.Annotations
			if remedy.For != Admin {
				s.t.Errorf("a tenant cannot do this: %+v", remedy)
			}
		}
		for pair := range strings.FieldsSeq(pairs) {
			name, value, _ := strings.Cut(pair, "=")
			if name == cluster.GroupAnnotation {
				s.Volume.ExtraGroup = &remedy.ID
				continue
			}
			annotations[name], rescan = value, rescan || name == AnnotationRescan
		}
	}
	return rescan
}

func (s site) apply(remedy Remedy) {
	if remedy.Kind == ByHand {
		shell := exec.CommandContext(s.t.Context(), "sh", "-ec", remedy.Command)
		shell.Dir = s.dir
		s.must(shell.Run())
		return
	}
	switch remedy.Kind {
	case FSGroup:
		s.Pod.FSGroup, s.Pod.Groups = &remedy.ID, []uint32{remedy.ID}
	case SupplementalGroup:
		s.Pod.Groups = append(s.Pod.Groups, remedy.ID)
	case RunAsUser:
		runAs(remedy.ID)(s.scene)
	case TakeOver:
		takeOver(s.scene)
	default:
	}
	rescan := strings.HasPrefix(remedy.Command, "kubectl annotate") && s.annotate(remedy)
	if slices.Contains([]RemedyKind{FSGroup, SupplementalGroup, RunAsUser, Recreate, HandOver, VolumeGroup}, remedy.Kind) {
		s.startPod()
	}
	r := s.Request
	if strings.HasPrefix(remedy.Command, "kubectl rwx-fsgroup rescan") {
		r.Pod, r.MountReadOnly, rescan = &cluster.Pod{Helper: true, Mounts: []cluster.ClaimMount{{Claim: "data"}}}, false, true
	}
	r.Rescan = rescan
	s.sync(r)
}

// denial returns what a verdict is about.
func (s site) denial(v Verdict, c Checked) Denial {
	d, sorted := s.DenialByTop(c.Top), s.classify(c)
	d.Entries = map[string][]Entry{
		"root's entries": sorted.roots, "all entries": sorted.closedInTop[:min(len(sorted.closedInTop), 1)],
		"a pass cures": slices.Concat(sorted.serious, sorted.minor), "a pin opens": sorted.pinOpens,
		"another group's entries": sorted.anotherGroups,
	}[v.Key]
	d.NothingElse = v.Key == "all entries"
	return d
}

func (s site) isLetIn(d Denial) bool {
	return s.allows(".", d.TopNeeds) && !slices.ContainsFunc(d.Entries, func(e Entry) bool { return !s.allows(e.Path, e.Needs) })
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomSite(t *testing.T, parent string, seed uint64) (site, string) {
	random := rand.New(rand.NewPCG(seed, 27))
	owners := func() string {
		return fmt.Sprintf("%d:%d", pick(random, 0, 0, 5, 1000), pick(random, 0, 5, 100, 100, 200))
	}
	dir := func(name string) string {
		return name + "/ " + pick(random, "0755", "0750", "0700", "0770", "2775", "2770", "0711") + " " + owners()
	}
	file := func(name string) string {
		return name + " " + pick(random, "0644", "0644", "0640", "0600", "0664", "0660", "0444") + " " + owners()
	}
	tree := []string{pick(random, dir("."), "./ 2775 0:100"), dir("a"), file("a/f"), file("g"), dir("a/b"), file("a/b/h")}
	tree = tree[:1+random.IntN(len(tree))]

	choices := map[string]edit{
		"reader": reader, "mounted read-only": mountedReadOnly, "no fsGroup": noFSGroup, "static": static, "None": policyNone,
		"File": driverPolicy(storagev1.FileFSGroupPolicy), "pinned": onClaim("group", "200"), "owner": ownedByPod, "maintain": maintained,
		"SeaweedFS": driver("seaweedfs-csi-driver"), "closed claim": func(s *scene) { s.Settings.ClaimAnnotations = nil },
	}
	var edits []edit
	described := fmt.Sprintf("seed %d, %q", seed, tree)
	for _, name := range slices.Sorted(maps.Keys(choices)) {
		if random.IntN(6) == 0 {
			edits, described = append(edits, choices[name]), described+", "+name
		}
	}
	s := newSite(t, parent, tree, edits...)
	if random.IntN(3) == 0 {
		s.startPod()
	}
	s.KubeletDone, s.StartIsOver = true, true // Otherwise the tree became so after the pod's start.
	s.sync(s.Request)
	return s, described
}

func TestEveryRemedyThatIsOfferedLetsThePodIn(t *testing.T) {
	parent, applied := openDir(t), map[RemedyKind]int{}
	for seed := range uint64(400) {
		s, described := randomSite(t, parent, seed)
		c := s.check()
		v, _ := Judge(s.Request, c)
		if v.State == "" {
			if !s.allows(".", s.needs()) {
				t.Fatalf("%s: the top denies the pod, and nothing is said", described)
			}
			continue
		}
		d := s.denial(v, c)
		if s.isLetIn(d) {
			t.Fatalf("%s: the pod is not denied: %+v", described, v)
		}
		remedies := s.Remedies(d)
		isFirst := func(remedy Remedy) bool { return remedy.String() == v.Remedy }
		if !slices.ContainsFunc(remedies, isFirst) && !slices.ContainsFunc(s.ownSubPath(c), isFirst) {
			t.Fatalf("%s: the remedy was not tried: %+v", described, v)
		}
		for _, remedy := range s.ownSubPath(c) {
			if applied[SubPath]++; !s.allows(remedy.Path, allAccess) {
				t.Fatalf("%s: %s", described, remedy)
			}
		}
		for _, remedy := range remedies {
			fresh, _ := randomSite(t, parent, seed)
			fresh.apply(remedy)
			cured := d
			if remedy.Kind == ByHand { // Its command is for the first.
				cured.Entries = d.Entries[:min(len(d.Entries), 1)]
			}
			if applied[remedy.Kind]++; !fresh.isLetIn(cured) {
				t.Fatalf("%s: %s\nthis did not let the pod in: %s", described, v.Cause, remedy)
			}
		}
	}
	for _, kind := range []RemedyKind{
		SubPath, Recreate, FSGroup, SupplementalGroup, RunAsUser, Rescan, Consent, Maintain, Pin, HandOver, Owner, KubeletRule, VolumeGroup, TakeOver, ByHand,
	} {
		if applied[kind] == 0 {
			t.Errorf("no case has the remedy %s: %v", kind, applied)
		}
	}
}

func TestAfterItsFirstRemedyAPodIsToldNothingMore(t *testing.T) {
	parent := openDir(t)
	for name, c := range map[string]struct {
		tree  string
		edits []edit
		state State
		kind  RemedyKind
	}{
		"only root's private directory":   {"./ 2770 0:100, data/ 0700 0:0, data/f 0600 0:0", nil, NoAccess, Owner},
		"a server, and a private file":    {"./ 0755 0:0, model 0600 0:0", []edit{reader}, NoAccess, Owner},
		"a server, and a closed file":     {"./ 0755 0:0, model 0640 0:0", []edit{reader}, NoAccess, Pin},
		"a teammate's file under File":    {"./ 2770 0:100, f 0644 5:100", []edit{underFile}, Drifted, Rescan},
		"a reader outside the group":      {"./ 2770 0:200, f 0660 5:200", []edit{reader}, NoAccess, SupplementalGroup},
		"a writer with nothing but a UID": {"./ 0755 0:0, f 0644 0:0", []edit{noFSGroup}, NoAccess, FSGroup},
	} {
		s := newSite(t, parent, strings.Split(c.tree, ", "), c.edits...)
		checked := s.check()
		v, _ := Judge(s.Request, checked)
		first := s.Remedies(s.denial(v, checked))[0]
		if v.State != c.state || first.Kind != c.kind || first.String() != v.Remedy {
			t.Errorf("%s: got %+v", name, v)
		}
		s.apply(first)
		if v, _ := Judge(s.Request, s.check()); v.State != "" {
			t.Errorf("%s: after %s: %+v", name, first, v)
		}
	}
}
