package chart

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	"sigs.k8s.io/yaml"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

const (
	onOpenShift    = "openshift.enabled=true"
	constraintsKey = "SecurityContextConstraints/rwx-fsgroup"
)

// publishedSchema returns the schema of SecurityContextConstraints from OpenShift's own Go module.
func publishedSchema(t *testing.T) *spec.Schema {
	t.Helper()
	download := exec.CommandContext(t.Context(), testenv.NeedProgram(t, "go"), "mod", "download", "-json", "github.com/openshift/api")
	download.Dir = "testdata/openshift"
	out, err := download.Output()
	if err != nil {
		testenv.Unavailable(t, "needs the module github.com/openshift/api: "+string(out))
	}
	var module struct{ Dir string }
	must(t, json.Unmarshal(out, &module))

	var definition struct {
		Spec struct {
			Versions []struct {
				Schema struct{ OpenAPIV3Schema spec.Schema }
			}
		}
	}
	const file = "security/v1/zz_generated.crd-manifests/0000_03_config-operator_01_securitycontextconstraints.crd.yaml"
	must(t, yaml.Unmarshal([]byte(readFile(t, filepath.Join(module.Dir, file))), &definition))
	return new(strict(definition.Spec.Versions[0].Schema.OpenAPIV3Schema))
}

// strict makes an unknown field an error. The API server would drop it.
func strict(schema spec.Schema) spec.Schema {
	for name, property := range schema.Properties {
		schema.Properties[name] = strict(property)
		schema.AdditionalProperties = &spec.SchemaOrBool{Allows: false}
	}
	return schema
}

func TestTheConstraintsFitOpenShiftsSchema(t *testing.T) {
	schema := publishedSchema(t)
	for _, settings := range []string{onOpenShift, onOpenShift + ",seLinuxOptions=null"} {
		if err := validate.AgainstSchema(schema, render(t, "--set", settings)[constraintsKey].Object, strfmt.Default); err != nil {
			t.Errorf("--set %s: %v", settings, err)
		}
	}
}

// constraints is the part of SecurityContextConstraints that a pod's spec decides.
type constraints struct {
	AllowHostDirVolumePlugin bool                `json:"allowHostDirVolumePlugin"`
	AllowHostIPC             bool                `json:"allowHostIPC"`
	AllowHostNetwork         bool                `json:"allowHostNetwork"`
	AllowHostPID             bool                `json:"allowHostPID"`
	AllowHostPorts           bool                `json:"allowHostPorts"`
	AllowPrivilegedContainer bool                `json:"allowPrivilegedContainer"`
	AllowPrivilegeEscalation *bool               `json:"allowPrivilegeEscalation"`
	ReadOnlyRootFilesystem   bool                `json:"readOnlyRootFilesystem"`
	RequiredDropCapabilities []corev1.Capability `json:"requiredDropCapabilities"`
	AllowedCapabilities      []corev1.Capability `json:"allowedCapabilities"`
	SeccompProfiles          []string            `json:"seccompProfiles"`
	Volumes                  []string            `json:"volumes"`
	RunAsUser                strategy            `json:"runAsUser"`
	SELinuxContext           strategy            `json:"seLinuxContext"`
}

type strategy struct {
	Type           string                 `json:"type"`
	UID            *int64                 `json:"uid"`
	SELinuxOptions *corev1.SELinuxOptions `json:"seLinuxOptions"`
}

func neededBy(t *testing.T, pod corev1.PodSpec) constraints {
	t.Helper()
	volumes := []string{"projected"} // The API server adds the token's.
	for _, volume := range pod.Volumes {
		source, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&volume.VolumeSource)
		must(t, err)
		for kind := range source {
			volumes = append(volumes, kind)
		}
	}
	slices.Sort(volumes)
	container := pod.Containers[0]
	security := container.SecurityContext
	profiles := map[corev1.SeccompProfileType][]string{corev1.SeccompProfileTypeRuntimeDefault: {"runtime/default"}}
	return constraints{
		AllowHostDirVolumePlugin: slices.Contains(volumes, "hostPath"),
		AllowHostIPC:             pod.HostIPC,
		AllowHostNetwork:         pod.HostNetwork,
		AllowHostPID:             pod.HostPID,
		AllowHostPorts:           slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 }),
		AllowPrivilegedContainer: security.Privileged != nil && *security.Privileged,
		AllowPrivilegeEscalation: security.AllowPrivilegeEscalation,
		ReadOnlyRootFilesystem:   *security.ReadOnlyRootFilesystem,
		RequiredDropCapabilities: security.Capabilities.Drop,
		AllowedCapabilities:      security.Capabilities.Add,
		SeccompProfiles:          profiles[security.SeccompProfile.Type],
		Volumes:                  slices.Compact(volumes),
		RunAsUser:                strategy{Type: "MustRunAs", UID: security.RunAsUser},
		SELinuxContext:           strategy{Type: "MustRunAs", SELinuxOptions: security.SELinuxOptions},
	}
}

func TestTheConstraintsAllowExactlyWhatThePodNeeds(t *testing.T) {
	for settings, level := range map[string]string{
		onOpenShift:                                 "s0",
		onOpenShift + "," + everything:              "s0",
		onOpenShift + ",seLinuxOptions.level=s0:c1": "s0:c1",
	} {
		var got constraints
		must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(render(t, "--set", settings)[constraintsKey].Object, &got))
		if want := neededBy(t, podOf(t, "--set", settings)); !reflect.DeepEqual(got, want) {
			t.Errorf("--set %s:\ngot  %+v\nwant %+v", settings, got, want)
		}
		// With no level, OpenShift would demand the namespace's of the pod.
		if options := got.SELinuxContext.SELinuxOptions; options.Level != level {
			t.Errorf("--set %s: got %v, want the level %s", settings, options, level)
		}
	}
}

func TestOnlyTheAgentMayUseTheConstraints(t *testing.T) {
	all := render(t, "--set", onOpenShift+",namespace.name=storage")
	role, binding := typed[rbacv1.Role](t, all, "Role/rwx-fsgroup-scc"), typed[rbacv1.RoleBinding](t, all, "RoleBinding/rwx-fsgroup-scc")
	use := []rbacv1.PolicyRule{{
		APIGroups: []string{"security.openshift.io"}, Resources: []string{"securitycontextconstraints"},
		ResourceNames: []string{all[constraintsKey].GetName()}, Verbs: []string{"use"},
	}}
	agent := []rbacv1.Subject{{Kind: "ServiceAccount", Name: podOf(t).ServiceAccountName, Namespace: "storage"}}
	if !reflect.DeepEqual(role.Rules, use) || !slices.Equal(binding.Subjects, agent) ||
		binding.RoleRef.Name != role.Name || role.Namespace != "storage" || binding.Namespace != "storage" {
		t.Errorf("got %v and %v", &role, &binding)
	}
	if object := all[constraintsKey].Object; object["users"] != nil || object["groups"] != nil {
		t.Errorf("others may use it: %v", object)
	}
}

func TestThereAreNoConstraintsUnlessAskedFor(t *testing.T) {
	// The second is what --reuse-values makes of an older release's values.
	for _, args := range [][]string{nil, {"--set", "openshift=null"}} {
		if render(t, args...)[constraintsKey] != nil {
			t.Errorf("rendered with %q", args)
		}
	}
}
