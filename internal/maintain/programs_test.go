//go:build linux

package maintain

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// run runs a program as root, or as a user, and returns all that it prints.
func run(t testing.TB, dir string, user *syscall.Credential, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.NeedProgram(t, program), args...)
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: user}
	cmd.Env = append(cmd.Environ(), "HOME=/nonexistent", "XDG_CONFIG_HOME=/nonexistent")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(output)
}

// source is one tree of files, as each of the tools takes it.
type source struct {
	dir   string
	files int
}

// newSource makes a tree like a project's: ten files to a directory, three levels deep, some of them executable.
func newSource(t testing.TB, files int) source {
	t.Helper()
	s := source{dir: tmpfs(t), files: files}
	must(t, os.Chmod(filepath.Dir(s.dir), 0o755))
	tree := filepath.Join(s.dir, "tree")
	for i := range files {
		dir := filepath.Join(tree, fmt.Sprint("a", i/2000), fmt.Sprint("b", i/100), fmt.Sprint("c", i/10))
		must(t, os.MkdirAll(dir, 0o755))
		mode := os.FileMode(0o644)
		if i%7 == 0 {
			mode = 0o755
		}
		must(t, os.WriteFile(filepath.Join(dir, fmt.Sprint("file", i)), fmt.Appendln(nil, i), mode))
	}
	run(t, tree, nil, "sh", "-ec", `
		git init -q; git add .; git -c user.name=test -c user.email=test@example.com -c gc.auto=0 commit -qm test
		git bundle create -q ../bundle --all; rm -rf .git; chown -R 1000:1000 .; tar -cf ../tar -C .. tree`)
	return s
}

// tool copies a source to "tree", and has a way to check the copy. Neither may print anything.
type tool struct{ name, copy, check string }

func (s source) tools() []tool {
	return []tool{
		{"git clone", "git clone -q " + s.dir + "/bundle tree", "git -C tree status --porcelain"},
		{"tar -x", "tar -xf " + s.dir + "/tar", "diff -r tree " + s.dir + "/tree"},
		{"rsync -a", "rsync -a " + s.dir + "/tree .", "diff -r tree " + s.dir + "/tree"},
		{"rsync -a --no-group", "rsync -a --no-group " + s.dir + "/tree .", "diff -r tree " + s.dir + "/tree"},
	}
}

func users() map[string]*syscall.Credential {
	return map[string]*syscall.Credential{"root": nil, "a user": {Uid: 1000, Gid: 1000, Groups: []uint32{team}}}
}

func (v *volume) silently(user *syscall.Credential, script string) {
	v.t.Helper()
	if output := run(v.t, v.dir, user, "sh", "-ec", script); output != "" {
		v.t.Errorf("%s printed:\n%s", script, output)
	}
}

func (v *volume) expectWhollyRight(dir string, files int) {
	v.t.Helper()
	if wrong, changed := v.wrong(dir), v.node.Repairs(v.key).Changed; wrong > 0 || changed < int64(files) {
		v.t.Errorf("%d entries are wrong after %d repairs, of %d files", wrong, changed, files)
	}
	v.expectNoMiss()
}

func TestGitAndTarNoticeNothingAndEndRight(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	s := newSource(t, 300)
	for _, tool := range s.tools()[:2] {
		for who, user := range users() {
			t.Run(tool.name+" as "+who, func(t *testing.T) {
				t.Parallel()
				v := newNode(t, nil).localVolume(t)
				must(t, os.Chmod(filepath.Dir(v.dir), 0o755))
				v.start()
				v.silently(user, tool.copy)
				v.settle()
				v.expectWhollyRight(v.dir, s.files)
				v.silently(user, tool.check)
			})
		}
	}
}
