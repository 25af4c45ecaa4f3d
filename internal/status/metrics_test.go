//go:build linux

package status

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
)

// scrape returns the metrics of a node with one scope.
func scrape(t *testing.T, settings config.Settings, status scope.Status) string {
	t.Helper()
	metrics, board, reply := NewMetrics("test"), &Board{}, httptest.NewRecorder()
	board.Set(inventory.Key{}, status)
	metrics.Observe(board, &Gate{}, func() int { return 0 }, func() *config.Settings { return &settings })
	metrics.Handler(nil, nil).ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	return reply.Body.String()
}

func TestMetricsFollowTheConventions(t *testing.T) {
	scraped := scrape(t, config.Settings{ClaimMetrics: true}, statusWith(policy.NoAccess, "a cause"))
	if want := `rwx_fsgroup_scopes{state="Fixing"} 0`; !strings.Contains(scraped, want) {
		t.Errorf("the scrape lacks %s", want)
	}
	if problems, err := promlint.New(strings.NewReader(scraped)).Lint(); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}

func TestAClaimIsNamedOnlyWithTheSettingAndAWarning(t *testing.T) {
	mounts := func(state policy.State) []scope.MountStatus { return statusWith(state, "a cause").Mounts }
	mild, halfUndone, unresolved := mounts(policy.Drifted), mounts(""), mounts(policy.Failed)
	mild[0].Notice.Mild, halfUndone[0].UndoIncomplete, unresolved[0].Request.Claim = true, true, nil
	status := scope.Status{
		Mounts: slices.Concat(mounts(policy.Private), mounts(policy.Private), mounts(policy.Fixing), mild, halfUndone, unresolved),
		Failed: mounts(policy.NoAccess),
	}
	if scraped := scrape(t, config.Settings{}, status); strings.Contains(scraped, `"team"`) || strings.Contains(scraped, "claim_warning") {
		t.Errorf("without the setting:\n%s", scraped)
	}

	var want []string
	for _, reason := range []string{"NoAccess", "Private", "UndoIncomplete"} {
		want = append(want, `rwx_fsgroup_claim_warning{namespace="team",persistentvolumeclaim="data",reason="`+reason+`"} 1`)
	}
	lines := strings.Split(scrape(t, config.Settings{ClaimMetrics: true}, status), "\n")
	got := slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "rwx_fsgroup_claim_warning") })
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHandler(t *testing.T) {
	handler := NewMetrics("v1").Handler(func() error { return errors.New("stuck") }, func() error { return nil })
	for path, want := range map[string]string{
		"/healthz":      "503 stuck",
		"/readyz":       "200 ok",
		"/metrics":      `rwx_fsgroup_build_info{version="v1"} 1`,
		"/status":       "404",
		"/debug/pprof/": "404",
	} {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		if got := fmt.Sprint(answer.Code, " ", answer.Body); !strings.Contains(got, want) {
			t.Errorf("%s: got %.80q, want %q", path, got, want)
		}
	}
}
