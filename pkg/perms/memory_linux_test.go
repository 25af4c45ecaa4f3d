package perms

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"
)

func liveMemory() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // A pool keeps its contents through one.
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc + stats.StackInuse)
}

// memoryCase is a tree of files that fills one of a walk's stores.
type memoryCase struct {
	name  string
	plant func(t testing.TB, root string, files int)
	dry   bool
	rule  Rule
}

func memoryCases() []memoryCase {
	linked := func(t testing.TB, root string, files int) {
		build(t, root, "a/ 0755 7:0", "b/ 0755 7:0")
		fill(t, filepath.Join(root, "a"), files)
		for i := range files {
			must(t, os.Link(filepath.Join(root, "a", fmt.Sprint("file", i)), filepath.Join(root, "b", fmt.Sprint("file", i))))
		}
	}
	return []memoryCase{
		{"hard links", linked, false, Kubelet},
		{"hard links, dry run", linked, true, Kubelet},
		{"large directories", func(t testing.TB, root string, files int) { grow(t, root, 1, files/500, 500) }, false, Safe},
		{"bushy", func(t testing.TB, root string, files int) { grow(t, root, 3, 12, files/1728) }, false, Safe},
	}
}

// waitingWalkHolds stops walks after most of their files, as a hung server or a
// full budget does, and returns the heap and stacks that each then holds.
func (c memoryCase) waitingWalkHolds(t testing.TB, walks, files int) int {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	for range walks {
		root, progress := newVolume(t), new(Progress)
		c.plant(t, root, files)
		tree, waiting := openTreeAt(t, root), make(chan struct{})
		reached := sync.OnceFunc(func() { close(waiting) })
		running.Go(func() {
			defer reached()
			_, err := tree.Fix(ctx, Target{Group: team, Rule: c.rule}, Options{
				Workers: 1024, DryRun: c.dry, Progress: progress, BeforeChange: func([]Change) error { return nil },
				Acquire: func(ctx context.Context) (func(), error) {
					if progress.Counts().Changed < int64(files)*3/4 {
						return func() { time.Sleep(time.Millisecond) }, nil // Latency makes the walk widen.
					}
					reached()
					<-ctx.Done()
					return nil, ctx.Err()
				},
			})
			if !errors.Is(err, context.Canceled) {
				t.Errorf("the walk did not wait: %v", err)
			}
		})
		<-waiting
	}
	// What the runtime keeps of its threads and goroutines stays, and is not counted.
	alive := liveMemory()
	cancel()
	running.Wait()
	return (alive - liveMemory()) / walks
}

// A node may have 110 walks alive, and 64 MiB for them.
func TestAWaitingWalkHoldsLittleMemory(t *testing.T) {
	for _, c := range memoryCases() {
		held := c.waitingWalkHolds(t, 1, 18_000)
		if t.Logf("%s: %d KiB", c.name, held>>10); held > 64<<20/110 {
			t.Errorf("%s: that is too much", c.name)
		}
	}
}

func BenchmarkMemoryOfWaitingWalks(b *testing.B) {
	for _, c := range memoryCases() {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(float64(c.waitingWalkHolds(b, 16, 36_000))/1024, "KiB/walk")
			}
		})
	}
}
