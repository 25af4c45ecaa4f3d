//go:build linux

// Command bench measures the pass against other ways to give a tree to a group,
// and prints Markdown. It needs root, and works in mount and network namespaces of its own.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// bench is one run: its settings, and where it works and writes.
type bench struct {
	sections, storages, shapes, contenders choice

	rounds, entries, workers, scale int
	sameSize                        bool
	nodeagent, testbed              string
	chart, cpuProfile               string

	work     string
	out, log io.Writer
}

func main() {
	b := &bench{
		sections:   choice{all: []string{"speed", "neighbour", "check", "latency", "pace", "scale", "undo"}},
		storages:   choice{all: []string{"fuse", "small", "queue", "cephfs", "ext4"}},
		shapes:     choice{all: []string{string(bushy), string(flat)}},
		contenders: choice{all: []string{agentKey, noJournalKey, kubeletKey, coreutilsKey, xargsKey}},
		out:        os.Stdout, log: os.Stderr,
	}
	b.sections.register("section")
	b.storages.register("storage")
	b.shapes.register("shape")
	b.contenders.register("contender")
	flag.IntVar(&b.rounds, "rounds", 3, "runs of each contender, of which the median counts")
	flag.IntVar(&b.entries, "entries", 0, "entries in a tree (default: what suits the storage)")
	flag.BoolVar(&b.sameSize, "same-size", false, "give single-threaded contenders the full tree on slow storage too")
	flag.IntVar(&b.workers, "workers", 0, "the agent's workers (default: its own)")
	flag.IntVar(&b.scale, "scale", 1_000_000, "entries in the largest tree of the scale section; each takes 1 KiB of memory")
	flag.StringVar(&b.nodeagent, "nodeagent", "bin/nodeagent", "the binary that runs as a whole process")
	flag.StringVar(&b.testbed, "testbed", "test/testbed", "the `directory` with the scripts that start CephFS")
	flag.StringVar(&b.chart, "chart", "", "draw the speed section in this SVG `file`")
	flag.StringVar(&b.cpuProfile, "cpuprofile", "", "profile each of the agent's passes, to `prefix`-STORAGE-SHAPE-PASS-ROUND.pprof")
	flag.Parse()
	if flag.NArg() > 0 || b.rounds < 1 || b.entries < 0 || b.scale < 1000 {
		flag.Usage()
		os.Exit(2)
	}
	if err := b.run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run() (err error) {
	if err := enterNamespaces(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	if b.work, err = os.MkdirTemp("", "rwx-fsgroup-bench-"); err != nil {
		return fmt.Errorf("making a work directory: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.work)) }()

	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return fmt.Errorf("reading the kernel's version: %w", err)
	}
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return fmt.Errorf("reading the load: %w", err)
	}
	// Other work slows the parallel ways most, so it lowers the ratios.
	b.printf("Linux %s, %d cores, %s; load %.1f at the start.\n", unix.ByteSliceToString(system.Release[:]),
		runtime.NumCPU(), runtime.Version(), float64(info.Loads[0])/(1<<unix.SI_LOAD_SHIFT))
	if b.sections.has("speed") || b.sections.has("neighbour") {
		if err := b.compare(ctx); err != nil {
			return err
		}
	}
	run := map[string]func(context.Context) error{"check": b.checks, "latency": b.latency, "pace": b.pace, "scale": b.scaling, "undo": b.undoScaling}
	for _, section := range b.sections.words() {
		if run[section] == nil {
			continue
		}
		if err := run[section](ctx); err != nil {
			return fmt.Errorf("%s: %w", section, err)
		}
	}
	return nil
}

// enterNamespaces starts the program again under unshare, once.
func enterNamespaces() error {
	const inside = "RWX_FSGROUP_BENCH_NAMESPACE"
	if os.Getenv(inside) != "" {
		return nil
	}
	if os.Geteuid() != 0 {
		return errors.New("needs root, to mount file systems and to change groups")
	}
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return fmt.Errorf("install util-linux: %w", err)
	}
	self, err := os.Executable()
	if err == nil {
		err = syscall.Exec(unshare, append([]string{"unshare", "--mount", "--net", self}, os.Args[1:]...), append(os.Environ(), inside+"=1"))
	}
	return fmt.Errorf("entering new namespaces: %w", err)
}

// choice is a flag that picks some of a few words; by default, all.
type choice struct{ all, picked []string }

func (c *choice) register(name string) {
	flag.Func(name, "only these, with commas between: "+strings.Join(c.all, ", "), func(list string) error {
		for word := range strings.SplitSeq(list, ",") {
			if !slices.Contains(c.all, word) {
				return fmt.Errorf("no %s is called %q", name, word)
			}
			c.picked = append(c.picked, word)
		}
		return nil
	})
}

func (c *choice) has(word string) bool { return c.picked == nil || slices.Contains(c.picked, word) }

func (c *choice) words() []string {
	return slices.DeleteFunc(slices.Clone(c.all), func(word string) bool { return !c.has(word) })
}

// runCommand runs a program, and ends its whole pipeline if ctx ends first.
func runCommand(ctx context.Context, name string, args ...string) error {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %.500s", name, errors.Join(err, ctx.Err()), out)
	}
	return nil
}
