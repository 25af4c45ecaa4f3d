//go:build linux

package maintain

import "time"

// Git holds nothing open, but notes each file's ctime in its index. A rebase or a merge stops at a file whose
// ctime has moved since the command began. So repairs in a work tree wait while names come and go in its .git.

const gitDirName = ".git"

// gitWork is the first and the last change of a name in .git, with no long pause between them.
type gitWork struct{ first, last time.Time }

func (w *watcher) noteGitStep(gitDir *directory, now time.Time) {
	if !w.gitMayContinue(gitDir, now) {
		gitDir.git = &gitWork{first: now}
	}
	gitDir.git.last = now
}

// gitMayContinue reports whether another step of the same command may follow. gitDir may be nil.
func (w *watcher) gitMayContinue(gitDir *directory, now time.Time) bool {
	if gitDir == nil || gitDir.git == nil {
		return false
	}
	pause := w.limits.gitPause
	if gitDir.children["rebase-merge"] != nil {
		pause = w.limits.rebasePause
	}
	return now.Sub(gitDir.git.last) < pause
}

// gitIsAtWork reports whether a directory is in a work tree whose repairs wait for git.
func (w *watcher) gitIsAtWork(in *directory, now time.Time) bool {
	return in.selfOrAncestor(func(d *directory) bool {
		gitDir := d.children[gitDirName]
		return w.gitMayContinue(gitDir, now) && now.Sub(gitDir.git.first) < w.limits.readerWait
	})
}
