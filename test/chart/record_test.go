package chart

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// The API server drops a field that the schema lacks, and says nothing. `make generate` brings the schema up to date.
func TestTheSchemaDocumentsExactlyTheRecordsFields(t *testing.T) {
	wantSchema(t, cluster.RecordResource(), cluster.RecordKind, reflect.TypeFor[record.Status]())
}

func TestTheSchemaDocumentsExactlyThePassesFields(t *testing.T) {
	wantSchema(t, cluster.PassResource(), cluster.PassKind, reflect.TypeFor[history.Status]())
}

func wantSchema(t *testing.T, resource schema.GroupVersionResource, kind string, status reflect.Type) {
	t.Helper()
	rendered, err := json.Marshal(render(t)["CustomResourceDefinition/"+resource.GroupResource().String()])
	must(t, err)
	var crd struct {
		Spec struct {
			Names    struct{ Kind string }
			Versions []struct {
				Name         string
				Schema       struct{ OpenAPIV3Schema spec.Schema }
				Subresources map[string]json.RawMessage
				Columns      []struct{ JSONPath, Type string } `json:"additionalPrinterColumns"`
			}
		}
	}
	must(t, json.Unmarshal(rendered, &crd))
	if crd.Spec.Names.Kind != kind || crd.Spec.Versions[0].Name != resource.Version {
		t.Fatalf("the CRD is not of %s %s", resource, kind)
	}

	version, paths := crd.Spec.Versions[0], map[string]bool{}
	compareSchema(t, ".status", status, version.Schema.OpenAPIV3Schema.Properties["status"], paths)
	if len(version.Subresources) > 0 {
		t.Error("the CRD has a subresource, but agents write the status with the object")
	}
	for _, column := range version.Columns {
		if !paths[strings.Replace(column.JSONPath, `[?(@.type=="`+record.Ready+`")]`, "", 1)] {
			t.Errorf("a column shows %s, which is no field", column.JSONPath)
		}
	}
}

func compareSchema(t *testing.T, path string, goType reflect.Type, schema spec.Schema, paths map[string]bool) {
	t.Helper()
	paths[path] = true
	if goType.Kind() == reflect.Pointer {
		goType = goType.Elem()
	}
	want := map[reflect.Kind]string{
		reflect.String: "string", reflect.Bool: "boolean", reflect.Slice: "array", reflect.Struct: "object",
		reflect.Int: "integer", reflect.Int64: "integer/int64", reflect.Uint32: "integer/int64", reflect.Uint64: "integer/int64",
	}[goType.Kind()]
	if goType == reflect.TypeFor[metav1.Time]() || goType == reflect.TypeFor[metav1.MicroTime]() {
		want = "string/date-time"
	}
	if goType == reflect.TypeFor[metav1.Duration]() {
		want = "string"
	}
	if goType == reflect.TypeFor[[]byte]() {
		want = "string/byte"
	}
	switch got := strings.TrimSuffix(strings.Join(schema.Type, ",")+"/"+schema.Format, "/"); {
	case got != want:
		t.Errorf("%s is %q in the schema, want %q", path, got, want)
	case want == "array":
		compareSchema(t, path, goType.Elem(), *schema.Items.Schema, paths)
	case want == "object":
		// An agent of another release may leave any field out. All releases write a Condition in full.
		if len(schema.Required) > 0 && goType != reflect.TypeFor[metav1.Condition]() {
			t.Errorf("%s requires %v", path, schema.Required)
		}
		left := maps.Clone(schema.Properties)
		for _, field := range reflect.VisibleFields(goType) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				compareSchema(t, path+"."+name, field.Type, left[name], paths)
				if left[name].Description == "" && !strings.HasPrefix(goType.Name(), "Legacy") {
					t.Errorf("%s.%s has no description", path, name)
				}
				delete(left, name)
			}
		}
		if len(left) > 0 {
			t.Errorf("only the schema has %v in %s", slices.Collect(maps.Keys(left)), path)
		}
	}
}

func TestTenantsCanOnlyReadRecords(t *testing.T) {
	role := typed[rbacv1.ClusterRole](t, render(t), "ClusterRole/rwx-fsgroup-view")
	resource := cluster.RecordResource()
	want := []rbacv1.PolicyRule{{APIGroups: []string{resource.Group}, Resources: []string{resource.Resource}, Verbs: []string{"get", "list", "watch"}}}
	if role.Labels["rbac.authorization.k8s.io/aggregate-to-view"] != "true" || !reflect.DeepEqual(role.Rules, want) {
		t.Errorf("%v", role)
	}
}

// Passes name files, and whoever writes one chooses what an undo sets.
func TestNoClusterRoleReachesPasses(t *testing.T) {
	all := render(t, "--set", everything)
	for key, object := range all {
		if object.GetKind() != "ClusterRole" {
			continue
		}
		for _, rule := range typed[rbacv1.ClusterRole](t, all, key).Rules {
			if slices.Contains(rule.Resources, cluster.PassResource().Resource) || slices.Contains(rule.Resources, rbacv1.ResourceAll) {
				t.Errorf("%s may %v %v", key, rule.Verbs, rule.Resources)
			}
		}
	}
}
