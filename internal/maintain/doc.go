// Package maintain repairs what the pods of one node write to a finished scope.
//
//	inotify ─► watcher.handle ─► backlog ─► round ─► task ─► perms.Directory
//	           (memory only)                         (may hang)
//
// A watcher keeps one scope's directories watched on one superblock. An event only says
// where to look, and queues an item in the backlog. The items that are due make a round, which is
// divided among tasks. Each task opens the directories from the top down, and judges as a pass does.
// A search visits all watched directories, to find those that lack a watch, such as another node's.
// What cannot be repaired is reported as missed, and ends in a rescan.
// docs/internals/maintain.md has the reasons and the limits.
//
// It calls inotify directly. The fsnotify library knows watches by their paths, and adds them
// under its own lock, where a call that hangs would hold up every volume. fanotify could watch a
// whole file system, but only with CAP_SYS_ADMIN. A watch is added through a descriptor, and keeps
// no mount busy. To add or remove one can hang, so the goroutine that reads events never does.
//
// A directory is watched first and listed afterwards, so that nothing falls between the two. All
// in one that is created, moved in or opened to the group is repaired. So is all in one that has
// changed in the minute before the watcher's start, which covers a pod's first instructions.
// Nothing polls for other nodes' directories, since an idle volume is to cost no call.
//
// Unlike in a pass, a new directory gets setgid before its contents are repaired, so `nodeagent
// wait` may take it for finished. Repairs list no pods, so under group: fsGroup they take only
// what the plain rule does. None runs during an undo or its hold.
package maintain
