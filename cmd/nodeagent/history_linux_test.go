package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func TestHistoryReadsOneEntryFromTheStateDirectory(t *testing.T) {
	stateDir := t.TempDir()
	data, err := journal.Encode(
		perms.Change{Path: "-a", Inode: 1, Before: perms.Attrs{Mode: 0o644}, After: perms.Attrs{GID: 100, Mode: 0o664}},
		perms.Change{Path: "b", Inode: 2, Before: perms.Attrs{Mode: 0o644}, After: perms.Attrs{GID: 4242, Mode: 0o664}},
	)
	noError(t, err)
	noError(t, os.Mkdir(filepath.Join(stateDir, "journals"), 0o700))
	for _, name := range []string{"p1.pass", "scope.1.journal"} {
		noError(t, os.WriteFile(filepath.Join(stateDir, "journals", name), data, 0o600))
	}
	history := func(status int, args ...string) string {
		t.Helper()
		return wantStatus(t, status, append([]string{"history", "--state-dir", stateDir, "-o", "json"}, args...)...).stdout
	}
	const change = `{"path":"-a","before":{"uid":0,"gid":0,"mode":"0644"},"after":{"uid":0,"gid":100,"mode":"0664"}}`
	printed := history(cli.ExitDone, "--", "p1", "-a")
	wantWords(t, printed, change, fmt.Sprint(`"size": `, len(data)))
	if strings.Contains(printed, "4242") {
		t.Errorf("it shows another entry:\n%s", printed)
	}
	const never = "0001-01-01T00:00:00Z"
	wantWords(t, history(cli.ExitDone, "--legacy-scopes=x,scope", "--legacy-from="+never, "--legacy-until="+never, "--", "p2", "-a"), change)

	// The plugin tells this release from an earlier one by an answer in JSON for a pass that is not there.
	for _, args := range [][]string{{"none", "."}, {"../journals/p1", "b"}, {"--legacy-scopes=scope", "--legacy-until=2001-01-01T00:00:00Z", "p2", "b"}} {
		wantWords(t, history(cli.ExitFailed, args...), `"error": "`+journal.ErrNoJournal.Error())
	}
}
