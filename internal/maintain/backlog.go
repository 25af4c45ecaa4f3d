//go:build linux

package maintain

import (
	"container/heap"
	"time"
)

// itemSize is about what an item takes in memory, without its name.
const itemSize = 208

// action is what is to be done about a name.
type action uint8

const (
	// repair judges the entry, and changes it if it is wrong.
	repair action = iota
	// watchNew watches a directory that was created, moved in or opened up, and has everything in it repaired.
	watchNew
	// watchExisting watches a directory that no event has reported, as a search does. What
	// is in it is repaired only if its ctime is recent: see catchUpIfRecent.
	watchExisting

	actions = iota
)

// itemKey is a name in a watched directory. In the top, the empty name is the top itself.
type itemKey struct {
	dir    *directory
	name   string
	action action
}

func (k itemKey) isTop() bool { return k.name == "" }

// child returns the watched directory that has this name, or nil.
func (k itemKey) child() *directory { return k.dir.children[k.name] }

// item is a piece of work in the backlog.
type item struct {
	itemKey
	due time.Time
	// index is its place in its queue.
	index int
	// tries counts its failures.
	tries uint8
	state itemState
	// movedHere says that a rename brought the entry.
	movedHere bool
	use       entryUse
}

// mayBeWrong reports whether an entry may stay wrong if the item is never worked on.
func (it *item) mayBeWrong() bool {
	switch {
	case it.dir.dropped, it.state == refused:
		return false
	case it.action == watchExisting: // A search also visits directories that have their watch.
		return !it.isTop() && it.child() == nil
	default:
		return true
	}
}

// itemState is what is known of an entry that waits for its repair.
type itemState uint8

const (
	waiting itemState = iota
	// listed is an entry that a listing has found. If it is a directory, the listing has queued its watch too.
	listed
	// created is a new file. The next open is taken for its creator's.
	created
	// creatorHasOpen is a new file that its creator has not closed yet.
	creatorHasOpen
	// refused is an entry that the storage would not change. The failed try may itself cause
	// IN_ATTRIB, which must not lead to another. So the item absorbs those until it is due, and is then dropped.
	refused
)

// backlog is the items that wait, within a quota of memory.
type backlog struct {
	quota  quota
	byKey  map[itemKey]*item
	queues [actions]queue
}

func (b *backlog) len() int { return len(b.byKey) }

func (b *backlog) has(key itemKey) bool { return b.byKey[key] != nil }

// put adds an item, or moves the one that there is. It returns nil if there is no room.
func (b *backlog) put(key itemKey, due time.Time) *item {
	if it := b.byKey[key]; it != nil {
		b.move(it, due)
		return it
	}
	if !b.quota.take(itemSize + len(key.name)) {
		return nil
	}
	if b.byKey == nil {
		b.byKey = map[itemKey]*item{}
	}
	it := &item{itemKey: key, due: due}
	b.byKey[key] = it
	heap.Push(&b.queues[key.action], it)
	key.dir.items++
	return it
}

func (b *backlog) move(it *item, due time.Time) {
	it.due = due
	heap.Fix(&b.queues[it.action], it.index)
}

func (b *backlog) remove(key itemKey) {
	it := b.byKey[key]
	if it == nil {
		return
	}
	delete(b.byKey, key)
	heap.Remove(&b.queues[key.action], it.index)
	b.quota.give(itemSize + len(key.name))
	key.dir.items--
	if b.len() == 0 { // This frees the map and the slices, which never shrink.
		b.clear()
	}
}

// removeName forgets the work that events have queued for a name.
func (b *backlog) removeName(dir *directory, name string) {
	b.remove(itemKey{dir, name, repair})
	b.remove(itemKey{dir, name, watchNew})
}

func (b *backlog) clear() {
	b.quota.give(b.quota.used)
	b.byKey, b.queues = nil, [actions]queue{}
}

// first returns the item of an action that is due first, or nil.
func (b *backlog) first(a action) *item {
	if len(b.queues[a]) == 0 {
		return nil
	}
	return b.queues[a][0]
}

// isHalfFull reports whether repairs wait, and more memory is used than is left.
func (b *backlog) isHalfFull() bool {
	return len(b.queues[repair]) > 0 && b.quota.used > b.quota.room()
}

// queue is a heap of items by their due time.
type queue []*item

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return q[i].due.Before(q[j].due) }

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *queue) Push(x any) {
	it := x.(*item)
	it.index = len(*q)
	*q = append(*q, it)
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	(*q)[last], *q = nil, (*q)[:last]
	return nil
}
