package main

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

// serveAudit stands in for an API server whose snapshot expires in mid-listing,
// which takes a real one five minutes. It returns a kubeconfig for it.
func serveAudit(t *testing.T) string {
	t.Helper()
	pods := func(name, next string) string {
		return fmt.Sprintf(`"kind": "PodList", "metadata": {"continue": %q}, "items": [{"metadata": {"name": %q}}]`, next, name)
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.Header.Get("Authorization") != "Bearer fresh" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		request := path.Base(r.URL.Path) + r.URL.Query().Get("continue")
		if request == "pods-old" {
			w.WriteHeader(http.StatusGone)
		}
		version := "v1"
		if request == "csidrivers" {
			version = "storage.k8s.io/v1"
		}
		_, _ = fmt.Fprintf(w, `{"apiVersion": %q, %s}`, version, map[string]string{
			"pods":                   pods("a", "-old"),
			"pods-old":               `"kind": "Status", "status": "Failure", "code": 410, "reason": "Expired", "metadata": {"continue": "-new"}`,
			"pods-new":               pods("b", ""),
			"rwx-fsgroup":            `"kind": "ConfigMap", "data": {"config.yaml": "mode: OptIn"}`,
			"persistentvolumeclaims": `"kind": "PersistentVolumeClaimList"`,
			"persistentvolumes":      `"kind": "PersistentVolumeList"`,
			"csidrivers":             `"kind": "CSIDriverList"`,
		}[request])
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf(`current-context: token
clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]
contexts:
- {name: token, context: {cluster: c, user: token}}
- {name: oidc, context: {cluster: c, user: oidc}}
- {name: expired, context: {cluster: c, user: expired}}
users:
- {name: token, user: {token: fresh}}
- {name: oidc, user: {auth-provider: {name: oidc, config: {id-token: fresh, refresh-token: r}}}}
- {name: expired, user: {auth-provider: {name: oidc, config: {id-token: stale, refresh-token: r}}}}
`, server.URL)
}

const auditArgsVariable = "RWX_FSGROUP_TEST_AUDIT"

// TestAuditFindsItsKubeconfigAndOnlyReadsIt runs each case in a process of its
// own, because client-go reads HOME once, at start.
func TestAuditFindsItsKubeconfigAndOnlyReadsIt(t *testing.T) {
	if args := os.Getenv(auditArgsVariable); args != "" {
		fmt.Println("exit", execute(t.Context(), strings.Fields(args), os.Stdout, os.Stdout))
		return
	}
	kubeconfig := serveAudit(t)
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	const audited = "0 of 2.\n\nThis goes by the settings of the agent in the namespace rwx-fsgroup.\nexit 0"
	for name, c := range map[string]struct{ file, env, args, want string }{
		"in the home directory": {want: audited},
		"in a list":             {file: "other", env: "missing:.kube/other", want: audited},
		"by flag":               {file: "other", args: "audit --kubeconfig .kube/other", want: audited},
		"oidc":                  {args: "audit --context oidc", want: audited},
		"an expired login":      {args: "audit --context expired", want: "Run any kubectl command, and try again.\nexit 1"},
		"an unknown context":    {args: "audit --context prod", want: `context "prod" does not exist`},
		"a missing file":        {args: "audit --kubeconfig absent", want: "absent: no such file"},
		"an old file name":      {file: ".kubeconfig", want: "no cluster is configured"},
		"completion":            {args: "__complete audit --context=", want: "expired\noidc\ntoken\n"},
		"JSON":                  {args: "audit -o json", want: `"findings": [],`},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			file := filepath.Join(home, ".kube", cmp.Or(c.file, "config"))
			if err := cmp.Or(os.Mkdir(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(kubeconfig), 0o600)); err != nil {
				t.Fatal(err)
			}
			cmd := exec.CommandContext(t.Context(), self, "-test.run=^TestAuditFindsItsKubeconfigAndOnlyReadsIt$")
			cmd.Dir = home
			cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + c.env, auditArgsVariable + "=" + cmp.Or(c.args, "audit")}
			if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), c.want) {
				t.Errorf("got %v, want %q in:\n%s", err, c.want, out)
			}
			left, _ := os.ReadDir(filepath.Dir(file))
			if after, _ := os.ReadFile(file); len(left) != 1 || !bytes.Equal(after, []byte(kubeconfig)) {
				t.Errorf("the kubeconfig or its directory changed: %v\n%s", left, after)
			}
		})
	}
}
