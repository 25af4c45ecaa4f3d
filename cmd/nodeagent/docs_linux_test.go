package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

const repository = "../.."

func repositoryFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(repository, path))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// captures returns what the pattern's group matches, sorted and each once.
func captures(text, pattern string) []string {
	var found []string
	for _, match := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// firstTable returns the first table that has this heading for its first column.
func firstTable(page, column string) string {
	_, table, _ := strings.Cut(page, "\n| "+column+" |")
	table, _, _ = strings.Cut(table, "\n\n")
	return table
}

func TestTheDocsListWhatTheCodeHas(t *testing.T) {
	metrics := report.NewMetrics("test")
	metrics.SetCensus(report.Census{Scopes: map[report.State]int{"Failed": 0}, Warned: map[report.State]int{"Failed": 0}})
	scrape := httptest.NewRecorder()
	report.Handler(metrics, nil, nil).ServeHTTP(scrape, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))

	for _, list := range []struct {
		page, column string
		code         []string
	}{
		{"configuration.md", "Key", captures(config.Default().String(), `^(\w+):`)},
		{"configuration.md", "Annotation", []string{policy.AnnotationACL, policy.AnnotationEnabled, policy.AnnotationGroup, policy.AnnotationRule}},
		{"decisions.md", "State", captures(fmt.Sprint(policy.States()), `(\w+)`)},
		{"events-and-metrics.md", "Reason", captures(repositoryFile(t, "pkg/report/events.go"), `Reason = "(\w+)"`)},
		{"events-and-metrics.md", "Metric", captures(scrape.Body.String(), `^# TYPE (rwx_fsgroup_\w+)`)},
	} {
		documented := captures(firstTable(repositoryFile(t, "docs/"+list.page), list.column), "^\\| `([^`]+)`")
		if len(documented) == 0 || !slices.Equal(documented, list.code) {
			t.Errorf("%s, column %s:\ndocs %v\ncode %v", list.page, list.column, documented, list.code)
		}
	}
}

func TestEachFlagIsOnItsCommandsPage(t *testing.T) {
	pages := map[string]string{
		"run": "configuration.md", "config": "configuration.md", "version": "install.md", "audit": "install.md",
		"fix": "fix.md", "undo": "undo.md", "wait": "starting-in-order.md", "status": "events-and-metrics.md",
	}
	for _, cmd := range newRootCommand().Commands() {
		page := repositoryFile(t, "docs/"+pages[cmd.Name()])
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !strings.Contains(page, "--"+flag.Name) && (flag.Shorthand == "" || !strings.Contains(page, "`-"+flag.Shorthand)) {
				t.Errorf("%s lacks %s --%s", pages[cmd.Name()], cmd.Name(), flag.Name)
			}
		})
		if cmd.HasAvailableFlags() {
			for _, name := range captures(firstTable(page, "Flag"), "`--([a-z-]+)") {
				if cmd.Flags().Lookup(name) == nil && cmd.Name() != "config" {
					t.Errorf("%s has --%s, and %s does not", pages[cmd.Name()], name, cmd.Name())
				}
			}
		}
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages, _ := filepath.Glob(filepath.Join(repository, "docs", "*.md"))
	for _, path := range append(pages, filepath.Join(repository, "README.md")) {
		page := strings.TrimPrefix(path, repository+"/")
		for _, link := range captures(repositoryFile(t, page), `\]\(([^):]+)\)`) {
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			isAnchor := func(heading string) bool {
				return regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading), "") == strings.ReplaceAll(anchor, "-", " ") ||
					strings.ReplaceAll(strings.ToLower(heading), " ", "-") == anchor
			}
			if headings := captures(repositoryFile(t, target), `^#+ (.+)`); anchor != "" && !slices.ContainsFunc(headings, isAnchor) {
				t.Errorf("%s: %s leads to no heading", page, link)
			}
		}
	}
}
