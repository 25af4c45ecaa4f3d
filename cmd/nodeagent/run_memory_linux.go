package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// staySmall tunes the runtime for a process that is idle nearly always, on
// every node. Its environment variables still have the last word.
func staySmall(ctx context.Context) {
	// Each processor keeps caches of its own, and a pass mostly waits for the storage.
	const mostProcessors = 4
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > mostProcessors {
		runtime.GOMAXPROCS(mostProcessors)
	}

	// An idle runtime would keep what the last burst of pods took.
	const period, worthwhile = 10 * time.Second, 3 << 20
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for atLastRelease := uint64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(period):
		}
		metrics.Read(allocated)
		if total := allocated[0].Value.Uint64(); total-atLastRelease > worthwhile {
			atLastRelease = total
			debug.FreeOSMemory()
		}
	}
}
