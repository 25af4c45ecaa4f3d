package main

import (
	"fmt"
	"io/fs"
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
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/maintain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/status"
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

// tables returns the rows of the tables whose first column has this heading, or this and "of ...".
func tables(page, column string) (rows string) {
	for _, rest := range regexp.MustCompile(`\n\| `+column+`( of [^|]+)? \|`).Split(page, -1)[1:] {
		table, _, _ := strings.Cut(rest, "\n\n")
		rows += table + "\n"
	}
	return rows
}

func TestTheDocsListWhatTheCodeHas(t *testing.T) {
	scrape := httptest.NewRecorder()
	metrics := status.NewMetrics("test")
	metrics.Observe(&status.Board{}, &status.Gate{}, func() int { return 0 }, func() *config.Settings { return new(config.Default()) })
	maintain.New(t.Context(), maintain.Config{Registerer: metrics.Registerer()})
	metrics.Handler(nil, nil).ServeHTTP(scrape, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))

	for _, list := range []struct {
		page, column string
		code         []string
	}{
		{"reference/configuration.md", "Key", captures(config.Default().String(), `^(\w+):`)},
		{"reference/configuration.md", "Annotation", slices.Sorted(slices.Values(policy.Annotations()))},
		{"reference/decisions.md", "State", captures(fmt.Sprint(policy.States()), `(\w+)`)},
		{"reference/events-and-metrics.md", "Reason", captures(repositoryFile(t, "pkg/report/reason.go"), `Reason = "(\w+)"`)},
		{"reference/events-and-metrics.md", "Metric", captures(scrape.Body.String(), `^# TYPE (rwx_fsgroup_\w+)`)},
	} {
		documented := captures(tables(repositoryFile(t, "docs/"+list.page), list.column), "^\\| `([^`]+)`")
		if len(documented) == 0 || !slices.Equal(documented, list.code) {
			t.Errorf("%s, column %s:\ndocs %v\ncode %v", list.page, list.column, documented, list.code)
		}
	}
}

func TestEachFlagIsOnItsCommandsPage(t *testing.T) {
	pages := map[string]string{
		"run": "reference/configuration.md", "config": "reference/configuration.md", "version": "getting-started/install.md", "audit": "getting-started/install.md",
		"explain": "reference/kubectl-plugin.md", "fix": "reference/fix.md", "undo": "how-to/undo.md", "wait": "how-to/starting-in-order.md", "status": "reference/events-and-metrics.md",
	}
	for _, cmd := range newRootCommand().Commands() {
		if cmd.Hidden {
			continue
		}
		page := repositoryFile(t, "docs/"+pages[cmd.Name()])
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden && !strings.Contains(page, "--"+flag.Name) && (flag.Shorthand == "" || !strings.Contains(page, "`-"+flag.Shorthand)) {
				t.Errorf("%s lacks %s --%s", pages[cmd.Name()], cmd.Name(), flag.Name)
			}
		})
		// These two share their page with other commands.
		if cmd.HasAvailableFlags() && cmd.Name() != "config" && cmd.Name() != "explain" {
			for _, name := range captures(tables(page, "Flag"), "`--([a-z-]+)") {
				if cmd.Flags().Lookup(name) == nil {
					t.Errorf("%s has --%s, and %s does not", pages[cmd.Name()], name, cmd.Name())
				}
			}
		}
	}
}

// manualPages returns their paths from the repository's root.
func manualPages(t *testing.T) (pages []string) {
	t.Helper()
	err := fs.WalkDir(os.DirFS(repository), "docs", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			pages = append(pages, path)
		}
		return err
	})
	if err != nil || len(pages) == 0 {
		t.Fatalf("found %d pages: %v", len(pages), err)
	}
	return pages
}

func TestTheReadmeLinksEveryPage(t *testing.T) {
	linked := captures(repositoryFile(t, "README.md"), `\]\((docs/[^)#]+)`)
	for _, page := range manualPages(t) {
		if !slices.Contains(linked, page) {
			t.Errorf("README.md does not link %s", page)
		}
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, page := range append(manualPages(t), "README.md", "CHANGELOG.md") {
		for _, link := range captures(repositoryFile(t, page), `\]\(([^):]+)\)`) {
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			isAnchor := func(heading string) bool {
				return strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading), ""), " ", "-") == anchor
			}
			if headings := captures(repositoryFile(t, target), `^#+ (.+)`); anchor != "" && !slices.ContainsFunc(headings, isAnchor) {
				t.Errorf("%s: %s leads to no heading", page, link)
			}
		}
	}
}
