// Package chart checks the Helm chart, and what is made from it, without a cluster.
package chart

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

const (
	deployDir  = "../../deploy"
	chartDir   = deployDir + "/chart"
	everything = "gate.enabled=true,podMonitor.enabled=true,alerts.enabled=true,dashboard.enabled=true"
)

// run returns a program's output. It has no kubeconfig and no user's settings.
func run(t *testing.T, program string, args ...string) (string, error) {
	t.Helper()
	// go test caches a result unless the test itself has looked at what changed.
	for _, dir := range []string{deployDir, "testdata"} {
		must(t, filepath.Walk(dir, func(_ string, _ fs.FileInfo, err error) error { return err }))
	}
	cmd := exec.CommandContext(t.Context(), testenv.NeedProgram(t, program), args...)
	home := t.TempDir()
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "KUBECONFIG=" + home + "/none"}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func mustRun(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := run(t, program, args...)
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return out
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

// objects are keyed by kind/name.
type objects map[string]*unstructured.Unstructured

// render puts a list's items in its place.
func render(t *testing.T, args ...string) objects {
	t.Helper()
	all := objects{}
	for _, document := range documents(t, mustRun(t, "helm", append([]string{"template", "release", chartDir}, args...)...)) {
		for _, object := range itemsOf(t, document) {
			all[object.GetKind()+"/"+object.GetName()] = object
		}
	}
	return all
}

// itemsOf returns a list's items, or else the document itself.
func itemsOf(t *testing.T, document *unstructured.Unstructured) (items []*unstructured.Unstructured) {
	t.Helper()
	if !document.IsList() {
		return []*unstructured.Unstructured{document}
	}
	list, err := document.ToList()
	must(t, err)
	for i := range list.Items {
		items = append(items, &list.Items[i])
	}
	return items
}

func documents(t *testing.T, manifest string) (all []*unstructured.Unstructured) {
	t.Helper()
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return all
		}
		must(t, err)
		all = append(all, object)
	}
}

// typed fails on a field that T does not have.
func typed[T any](t *testing.T, all objects, key string) T {
	t.Helper()
	if all[key] == nil {
		t.Fatalf("%s was not rendered", key)
	}
	var object T
	must(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(all[key].Object, &object, true))
	return object
}
