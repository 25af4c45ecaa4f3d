package main

import (
	"context"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// limitHeap makes the collector work harder before the container's memory limit
// is reached, unless GOMEMLIMIT is set.
func limitHeap(log *slog.Logger) {
	// The runtime counts the heap and all stacks, but not the program's code, nor
	// what the kernel charges the container for each thread.
	const share = 0.5
	if _, err := memlimit.Set(memlimit.WithRatio(share)); err != nil {
		log.Warn("Cannot read the container's memory limit; set GOMEMLIMIT to half of it", "error", err)
	}
}

// limitProcessors saves memory on a node with many cores, unless GOMAXPROCS is set.
// Each processor keeps caches of its own, and a pass mostly waits for the storage.
func limitProcessors() {
	const maxProcessors = 4
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > maxProcessors {
		runtime.GOMAXPROCS(maxProcessors)
	}
}

// returnMemory gives the garbage back to the node until ctx ends. An idle runtime would keep what the last burst of pods took.
func returnMemory(ctx context.Context) {
	const period, worthwhile = 10 * time.Second, 2 << 20
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for atLastReturn := uint64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(period):
		}
		metrics.Read(allocated)
		if total := allocated[0].Value.Uint64(); total-atLastReturn > worthwhile {
			atLastReturn = total
			debug.FreeOSMemory()
		}
	}
}
