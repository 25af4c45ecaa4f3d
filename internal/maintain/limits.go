//go:build linux

package maintain

import (
	"os"
	"strconv"
	"strings"
	"time"
)

// limits bounds what maintenance costs, and says how long it waits.
type limits struct {
	// quiet is how long an entry must have had no event, since programs create a file and then make it private.
	quiet time.Duration
	// openWait is how long a new file waits for its creator to close it. It is also
	// how long an open directory delays the repairs below it.
	openWait time.Duration
	// readerWait is how long an entry waits for any other program to close it, such as a tar of many gigabytes.
	readerWait time.Duration
	// gitPause is how long git counts as at work after each of its steps, and rebasePause how long during a rebase.
	gitPause, rebasePause time.Duration
	// maxDirWaits is how often an entry waits for programs in the directories above it. The waits double, from the quiet period.
	maxDirWaits uint8
	// retry is the pause after an error.
	retry time.Duration
	// searchInterval is the least time between two searches for other nodes' directories.
	searchInterval time.Duration
	// report is the least time between two reports of a miss.
	report time.Duration
	// taskTime is how long a task goes on using the directories that it has opened and judged.
	taskTime time.Duration
	// clockSlack allows for a storage whose clock is behind the node's.
	clockSlack time.Duration

	// instances bounds the inotify instances. Further scopes share them.
	instances int
	watches   quotaLimits
	// backlog is in bytes.
	backlog quotaLimits
	// entriesPerSecond and searchDirsPerSecond pace one scope.
	entriesPerSecond, searchDirsPerSecond int
	// maxDepth bounds the depth of a watch, since each task opens every directory above it.
	maxDepth int
	// maxListed is how many names of one directory are read.
	maxListed int

	// seesOwnOpens says that the kernel reports a task's descriptors as it does a program's.
	// An open that is reported during a repair then does not stop it.
	seesOwnOpens bool
}

// nodeLimits takes a quarter of inotify's limits, which kubelet and the runtime share.
func nodeLimits() limits {
	watches := min(inotifyLimit("max_user_watches", 8192)/4, 32<<10)
	return limits{
		quiet: 100 * time.Millisecond, openWait: 5 * time.Second, readerWait: 10 * time.Minute, maxDirWaits: 6,
		gitPause: time.Second, rebasePause: 30 * time.Second,
		retry: time.Second, searchInterval: 30 * time.Second, report: 30 * time.Second, taskTime: 100 * time.Millisecond, clockSlack: time.Minute,
		instances:        max(1, min(inotifyLimit("max_user_instances", 128)/4, 32)),
		watches:          quotaLimits{node: watches, scope: 8 << 10, reserved: max(1, watches/4/maxScopes)},
		backlog:          quotaLimits{node: 16 << 20, scope: 8 << 20, reserved: 16 << 20 / 4 / maxScopes},
		entriesPerSecond: 5000, searchDirsPerSecond: 500, maxDepth: 64, maxListed: 200_000,
		seesOwnOpens: reportsPathOpens(),
	}
}

// inotifyLimit falls back on the lowest default of any kernel.
func inotifyLimit(name string, fallback int) int {
	text, _ := os.ReadFile("/proc/sys/fs/inotify/" + name)
	limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return fallback
	}
	return limit
}

// maxScopes is how many scopes the last quarter of a pool is divided among.
const maxScopes = 128
