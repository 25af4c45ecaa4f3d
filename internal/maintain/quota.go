//go:build linux

package maintain

import "sync/atomic"

// quotaLimits says how much of a resource, such as watches, the node and one scope may use.
type quotaLimits struct {
	node, scope int
	// reserved is what a scope can take from the pool's last quarter, so that large scopes leave room for small ones.
	reserved int
}

// pool is an amount that the node's scopes share.
type pool struct {
	limits quotaLimits
	used   atomic.Int64
}

// quota is one watcher's part of a pool. It is guarded by that watcher's lock.
type quota struct {
	pool *pool
	used int
}

// take takes nothing, and returns false, if amount is more than there is room for.
func (q *quota) take(amount int) bool {
	for {
		poolUsed := q.pool.used.Load()
		if amount > q.roomAt(poolUsed) {
			return false
		}
		if q.pool.used.CompareAndSwap(poolUsed, poolUsed+int64(amount)) {
			q.used += amount
			return true
		}
	}
}

func (q *quota) give(amount int) {
	q.used -= amount
	q.pool.used.Add(-int64(amount))
}

// room returns how much more could be taken now.
func (q *quota) room() int { return q.roomAt(q.pool.used.Load()) }

func (q *quota) roomAt(poolUsed int64) int {
	limits := q.pool.limits
	free := limits.node - int(poolUsed)
	unreserved := free - limits.node/4
	reserved := min(free, limits.reserved-q.used)
	return max(0, min(limits.scope-q.used, max(unreserved, reserved)))
}
