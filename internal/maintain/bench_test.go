//go:build linux

package maintain

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

var benchFiles = flag.Int("files", 50_000, "how many files BenchmarkTools copies")

// BenchmarkTools runs each tool at 1 ms a call, without and then with maintain.
func BenchmarkTools(b *testing.B) {
	n := newNode(b, func(l *limits) { *l = nodeLimits() })
	s := newSource(b, *benchFiles)
	table := fmt.Sprintf("\n| %d files | As | Without | With | Ratio | Calls added for a file | All right after a further |\n|---|---|---|---|---|---|---|\n", s.files)
	for _, tool := range s.tools() {
		for _, who := range []string{"root", "a user"} {
			b.Run(tool.name+" as "+who, func(b *testing.B) {
				without := timeTool(b, n, s, tool, users()[who], false)
				with := timeTool(b, n, s, tool, users()[who], true)
				table += fmt.Sprintf("| `%s` | %s | %.1f s | %.1f s | %.2f | %.1f | %.1f s |\n", tool.name, who, without.took.Seconds(), with.took.Seconds(),
					with.took.Seconds()/without.took.Seconds(), float64(with.calls-without.calls)/float64(s.files), with.lag.Seconds())
			})
		}
	}
	fmt.Print(table)
}

type toolRun struct {
	took, lag time.Duration
	calls     int
}

func timeTool(b *testing.B, n *node, s source, tool tool, user *syscall.Credential, maintained bool) (r toolRun) {
	// The kernel's checks would add a call for each name in a path, which NFS and CephFS clients cache.
	storage, err := faultfs.Mount(b.Context(), faultfs.Options{Backing: tmpfs(b), Dir: b.TempDir(), NoPermissionChecks: true})
	must(b, err)
	defer func() { must(b, storage.Close()) }()
	must(b, os.Chmod(filepath.Dir(storage.Dir), 0o755))
	v := n.volumeAt(b, storage.Dir)
	if maintained {
		v.start()
		defer v.writers()
	}
	must(b, storage.Set(faultfs.Faults{Latency: time.Millisecond}))
	began := time.Now()
	v.silently(user, tool.copy)
	r.took = time.Since(began)
	if maintained {
		// What tar has kept private until its end can take longer than any one wait may.
		for changed := int64(-1); !v.idle(); changed = n.Repairs(v.key).Changed {
			eventually(b, "repairs go on", func() bool { return v.idle() || n.Repairs(v.key).Changed > changed })
		}
		v.settle()
		r.lag = time.Since(began) - r.took
		v.expectWhollyRight(storage.Backing, s.files)
	}
	r.calls = calls(b, storage).Total()
	if maintained {
		must(b, storage.Set(faultfs.Faults{}))
		v.silently(user, tool.check)
	}
	return r
}

// BenchmarkMillionDirectories maintains a volume while they are made in it, and then as a later pod finds it.
func BenchmarkMillionDirectories(b *testing.B) {
	n := newNode(b, func(l *limits) { *l = nodeLimits() })
	v := n.localVolume(b)
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	before := heap()
	fmt.Print("\n| 1,010,100 directories | Time | Most watches | Most live heap | Rescan due once the pod has left |\n|---|---|---|---|---|\n")
	measure := func(what string, work func()) {
		var maxWatches int64
		var maxHeap float64
		stop := loop(b, func(int) error {
			maxWatches, maxHeap = max(maxWatches, n.watches.used.Load()), max(maxHeap, heap()-before)
			time.Sleep(200 * time.Millisecond)
			return nil
		})
		began := time.Now()
		work()
		took := time.Since(began)
		stop()
		maxWatches = max(maxWatches, int64(len(n.kernelWatches(b))))
		if maxWatches > int64(n.limits.watches.scope) {
			b.Errorf("%d watches", maxWatches)
		}
		ended := v.watcher().ended
		v.writers()
		<-ended
		fmt.Printf("| %s | %.0f s | %d | %.1f MiB | %t |\n", what, took.Seconds(), maxWatches, maxHeap, n.Repairs(v.key).Missed > 0)
		v.writers()
	}
	measure("Made by a pod on the node", func() { v.start(); bushy(b, v.dir, 100, 3) })
	measure("Watched for the next pod", func() {
		// The directories are recent, so their entries are looked at too. At 5,000 a second that outlasts start's wait.
		v.writers(v.mount())
		for !n.Repairs(v.key).Watching {
			time.Sleep(100 * time.Millisecond)
		}
	})
}
