// Package perms shares a directory tree with a group, while its users go on
// changing it.
//
// A [Target] says what the tree should become. On Linux, Open gives a Tree,
// whose Fix makes one pass over it:
//
//  1. The top gets the group and 0770, and loses setgid. The group can now work.
//  2. Workers walk the tree. A wrong directory gets the group and its access bits
//     before its contents, and setgid after them.
//  3. The top gets setgid, its mark: the record that the tree has been walked.
//  4. What was created before the mark has its creator's group. So the top is
//     listed again, which is called a sweep. If a directory was modified while it
//     lacked setgid, the whole tree is walked again, which is called a search.
//
// So wherever a pass is killed, no directory that it changed looks finished over
// contents that it has not reached, but for those that step 4 is to find. That
// step can last as long as a walk, and the top looks finished all through it,
// and after a kill in it. Only a nil error says that the pass is complete.
//
// A pass never skips a directory for its mark. To go on where another stopped,
// it takes that one's [Checkpoint]. Each such call of Fix is a part of the pass.
//
// Check reads a bounded part of a tree and changes nothing. FixEntries is a pass
// over the entries that it has found, under a top that is finished.
//
// No path leads a pass out of the tree. Each entry that needs a change is
// opened by its single name without following a link or crossing a mount,
// judged by that descriptor's own attributes, and changed through that
// descriptor. The walk never opens "..".
//
// With an [Owner], each directory gets its owner after its contents, and the top
// after step 4. A top that keeps its group and mode has no other mark. A
// directory that the Owner has already looks closed by that user, and so finished,
// between the chown and the chmod of step 1 or 2.
//
// What is created in a directory while it lacks setgid is judged as if it had got the group.
// That takes the pass's own note of what the directory held before, so an entry that an
// interrupted pass had yet to sweep up is an old one to the pass that resumes.
//
// A pass removes no access bit, and does not write to an entry that is already right.
//
// These races remain:
//
//   - Linux cannot add bits to a mode, only write a whole one. An owner's chmod is
//     lost if it falls between the pass's own chmod and the stat just before it.
//   - On NFS, a group or a set-ID bit that another client gives an idle file can be lost
//     for up to 3 s after its listing. The file is then shared as if it had neither.
//   - An entry that is created in a directory just before its mark has its creator's group
//     until the sweep that follows the mark, or if it was moved away, until the search of step 4.
//   - An entry that is moved to where the walk has been can keep its group. At any sign of moves a first
//     pass walks the tree again, but at most twice, and once more if the top loses its mark in step 4.
package perms
