//go:build linux

package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// A node resumes only an undo that it has begun itself, of the passes that were there then. So it
// keeps a marker file with their highest order. Whoever can only write to the API starts no undo.

func (u *undoing) markerPath() string {
	name := record.ShortHash(string(u.mounts[0].Request.Claim.UID) + "/" + u.request.SubPath)
	return filepath.Join(u.agent.Journals.Dir(), name+".undoing")
}

// writeMarker may fail, as in a directory that is full. The undo is then not resumed by itself.
func (u *undoing) writeMarker(passes history.Passes) {
	var newest int64
	for _, pass := range passes {
		newest = max(newest, pass.Order)
	}
	_ = os.MkdirAll(u.agent.Journals.Dir(), 0o700)
	_ = os.WriteFile(u.markerPath(), strconv.AppendInt(nil, newest, 10), 0o600)
}

// whyNotResumed returns "" if the undo may go on.
func (u *undoing) whyNotResumed(steps []history.Step) string {
	content, _ := os.ReadFile(u.markerPath())
	newest, err := strconv.ParseInt(string(content), 10, 64)
	switch {
	case err != nil:
		return "it was interrupted, and its node no longer knows of it"
	case slices.ContainsFunc(steps, func(step history.Step) bool { return step.Order > newest }):
		return "it was interrupted, and another pass has come since"
	default:
		return ""
	}
}
