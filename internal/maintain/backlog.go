//go:build linux

package maintain

import (
	"container/heap"
	"time"
)

// hintSize is about what a hint takes in memory, without its name.
const hintSize = 176

// action is what is to be done about a name.
type action uint8

const (
	// repair judges the entry, and changes it if it is wrong.
	repair action = iota
	// adopt watches a directory that has appeared or been opened up, and has all in it repaired.
	adopt
	// survey watches a directory that was there before. What is in it is repaired only
	// if it has changed since the watcher began.
	survey

	actions = iota
)

// hintKey is a name in a watched directory. In the top, the empty name is the top itself.
type hintKey struct {
	dir    *directory
	name   string
	action action
}

// hint is a reason to look at a name.
type hint struct {
	hintKey
	due time.Time
	// index is its place in its queue.
	index int
	// tries counts the errors that it has met.
	tries uint8
	state hintState
	// movedHere says that a rename brought the entry.
	movedHere bool
	use       entryUse
}

type hintState uint8

const (
	waiting hintState = iota
	// listed is from a listing, which has seen to the entry's watch too.
	listed
	// created is a new file that may be about to be opened, and open one that has been.
	created
	open
	// refused is an entry that the storage would not change. The try itself may
	// cause an event, which must not lead to the next.
	refused
)

// backlog is the hints that wait, within a quota of memory.
type backlog struct {
	quota  quota
	byKey  map[hintKey]*hint
	queues [actions]queue
}

func (b *backlog) len() int { return len(b.byKey) }

// put adds a hint, or moves the one that there is. It returns nil if there is no room.
func (b *backlog) put(key hintKey, due time.Time) *hint {
	if h := b.byKey[key]; h != nil {
		b.move(h, due)
		return h
	}
	if !b.quota.take(hintSize + len(key.name)) {
		return nil
	}
	if b.byKey == nil {
		b.byKey = map[hintKey]*hint{}
	}
	h := &hint{hintKey: key, due: due}
	b.byKey[key] = h
	heap.Push(&b.queues[key.action], h)
	key.dir.hints++
	return h
}

func (b *backlog) move(h *hint, due time.Time) {
	h.due = due
	heap.Fix(&b.queues[h.action], h.index)
}

func (b *backlog) remove(key hintKey) {
	h := b.byKey[key]
	if h == nil {
		return
	}
	delete(b.byKey, key)
	heap.Remove(&b.queues[key.action], h.index)
	b.quota.give(hintSize + len(key.name))
	key.dir.hints--
	if b.len() == 0 { // Neither a map nor a slice ever shrinks.
		b.byKey, b.queues = nil, [actions]queue{}
	}
}

// first returns the hint of a kind that is due first, or nil.
func (b *backlog) first(a action) *hint {
	if len(b.queues[a]) == 0 {
		return nil
	}
	return b.queues[a][0]
}

// crowded reports whether listings should wait, so as to leave room for events.
func (b *backlog) crowded() bool {
	return len(b.queues[repair]) > 0 && b.quota.used > b.quota.room()
}

// queue is a heap of hints by their due time.
type queue []*hint

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return q[i].due.Before(q[j].due) }

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *queue) Push(item any) {
	h := item.(*hint)
	h.index, *q = len(*q), append(*q, h)
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	(*q)[last], *q = nil, (*q)[:last]
	return nil
}
