package main

import (
	"log/slog"
	"os"
	"runtime"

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
