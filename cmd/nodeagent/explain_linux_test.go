package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestExplainAnswersForTheCaller(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"new"}, exitDone, `This process may create "/`},
		{[]string{"new", "--access=READ", "-o", "json"}, exitDone, `"answer": "Absent"`},
		{[]string{"a\u009b\u202e", "-o", "json"}, exitDone, `/a\u009b\u202e"`},
		{[]string{".", "--trace", "--survey"}, exitDone, `"Complete": true`},
		{[]string{"/dev/null/below"}, exitFailed, `"/dev/null" is not a directory`},
		{[]string{""}, exitWrongCall, "PATH is empty"},
	} {
		var out strings.Builder
		if status := execute(t.Context(), append([]string{"explain"}, c.args...), &out, &out); status != c.status || !strings.Contains(out.String(), c.want) {
			t.Errorf("%q gave %d and:\n%s", c.args, status, &out)
		}
	}
}

func TestAFileNameStaysTextInAListOfChanges(t *testing.T) {
	var out strings.Builder
	root := t.TempDir()
	noError(t, os.WriteFile(filepath.Join(root, "a\u009b\u202e"), nil, 0o644))
	execute(t.Context(), []string{"fix", root, "--group", "100", "--rule", "Kubelet", "--dry-run", "-o", "json"}, &out, &out)
	if !strings.Contains(out.String(), `a\u009b\u202e"`) || strings.ContainsAny(out.String(), "\u009b\u202e") {
		t.Errorf("got %q", out.String())
	}
}
