package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
)

func TestConfigPrintsTheSettingsOrTheFault(t *testing.T) {
	for content, want := range map[string]struct {
		status         int
		stdout, stderr string
	}{
		"mode: audit\r\n":      {exitDone, "mode: Audit\nrule: Safe\n", ""},
		"mode: Fix\nrul: Safe": {exitFailed, "", `line 2: unknown key "rul"; did you mean rule?`},
	} {
		file := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		var stdout, stderr strings.Builder
		status := execute(t.Context(), []string{"config", file}, &stdout, &stderr)
		if status != want.status || !strings.HasPrefix(stdout.String(), want.stdout) || !strings.Contains(stderr.String(), want.stderr) {
			t.Errorf("%q gave %d\n%s%s", content, status, &stdout, &stderr)
		}
	}
}

const (
	exitDone      = cli.ExitDone
	exitFailed    = cli.ExitFailed
	exitWrongCall = cli.ExitWrongCall
)
