//go:build linux

package maintain

import (
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// limits bounds what maintenance costs, and says how patient it is.
type limits struct {
	// quiet is how long an entry must have had no event, since programs create a file and then make it private.
	quiet time.Duration
	// stillOpen takes its place for a new file that its creator has not closed. An open directory holds up what is below it as long.
	stillOpen time.Duration
	// stillRead is how long an entry waits for any other program to close it, such as a tar of many gigabytes.
	stillRead time.Duration
	// gitPause is how long git counts as at work after each of its steps, and rebasePause how long during a rebase.
	gitPause, rebasePause time.Duration
	// maxYields is how often an entry waits for programs in the directories above it. The waits double, from the quiet period.
	maxYields uint8
	// retry is the pause after an error.
	retry time.Duration
	// refresh is the least time between two searches for other nodes' directories.
	refresh time.Duration
	// report is the least time between two reports of a miss.
	report time.Duration
	// taskTime is how long a task relies on what it saw on its way down.
	taskTime time.Duration
	// clockSlack allows for a storage whose clock is behind the node's.
	clockSlack time.Duration

	// instances bounds the inotify instances. Further scopes share them.
	instances int
	watches   quotaLimits
	// backlog is in bytes.
	backlog quotaLimits
	// entriesPerSecond and surveysPerSecond pace one scope.
	entriesPerSecond, surveysPerSecond int
	// maxDepth bounds the way down, which each task takes afresh.
	maxDepth int
	// maxListed is how many names of one directory are read.
	maxListed int

	// seesOwnOpens says that the kernel reports a task's descriptors as it does a program's. A task then heeds no open.
	seesOwnOpens bool
}

// nodeLimits takes a quarter of inotify's limits, which kubelet and the runtime share.
func nodeLimits() limits {
	watches := min(inotifyLimit("max_user_watches", 8192)/4, 32<<10)
	return limits{
		quiet: 100 * time.Millisecond, stillOpen: 5 * time.Second, stillRead: 10 * time.Minute, maxYields: 6,
		gitPause: time.Second, rebasePause: 30 * time.Second,
		retry: time.Second, refresh: 30 * time.Second, report: 30 * time.Second, taskTime: 100 * time.Millisecond, clockSlack: time.Minute,
		instances:        max(1, min(inotifyLimit("max_user_instances", 128)/4, 32)),
		watches:          quotaLimits{node: watches, scope: 8 << 10, reserved: max(1, watches/4/maxScopes)},
		backlog:          quotaLimits{node: 16 << 20, scope: 8 << 20, reserved: 16 << 20 / 4 / maxScopes},
		entriesPerSecond: 5000, surveysPerSecond: 500, maxDepth: 64, maxListed: 200_000,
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

// maxScopes is how many scopes the reserve of a pool is divided among.
const maxScopes = 128

type quotaLimits struct {
	node, scope int
	// reserved is what a scope can take from the pool's last quarter, so that large scopes leave room for small ones.
	reserved int
}

// pool is an amount that the node's scopes share.
type pool struct {
	quotaLimits
	used atomic.Int64
}

// quota is one watcher's part of a pool. It is guarded by that watcher's lock.
type quota struct {
	pool *pool
	used int
}

func (q *quota) take(amount int) bool {
	limit := q.pool.node
	if q.used+amount > q.pool.reserved {
		limit -= limit / 4
	}
	for q.used+amount <= q.pool.scope {
		used := q.pool.used.Load()
		if int(used)+amount > limit {
			break
		}
		if q.pool.used.CompareAndSwap(used, used+int64(amount)) {
			q.used += amount
			return true
		}
	}
	return false
}

func (q *quota) give(amount int) {
	q.used -= amount
	q.pool.used.Add(-int64(amount))
}

// room returns how much more could be taken now.
func (q *quota) room() int {
	free := q.pool.node - int(q.pool.used.Load())
	return max(0, min(q.pool.scope-q.used, max(free-q.pool.node/4, min(free, q.pool.reserved-q.used))))
}
