// Package walk goes through a directory tree with as many workers as make it faster,
// in bounded memory and descriptors. It changes nothing: its user visits the
// names, and says which directories to enter.
//
// Work is handed out in the order of the listings, depth first. So all that
// lies before one path is done, and that path is a [Position] to resume from.
//
// The tree is in use meanwhile. A directory whose mtime moves during the walk is
// listed again, in a [Sweep]. Where the user says that a directory lacks setgid, so that new
// entries miss the group, the walk also tells those from the old ones: see [Dir.Gained].
package walk
