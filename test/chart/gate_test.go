package chart

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestTheAgentStartsOnANodeWithoutNRI(t *testing.T) {
	pod := podOf(t)
	i := slices.IndexFunc(pod.Volumes, func(volume corev1.Volume) bool { return volume.Name == "nri" })
	want := &corev1.HostPathVolumeSource{Path: "/var/run/nri", Type: new(corev1.HostPathDirectoryOrCreate)}
	if i < 0 || !reflect.DeepEqual(pod.Volumes[i].HostPath, want) || !slices.Contains(pod.Containers[0].Args, "--nri-socket=/var/run/nri/nri.sock") {
		t.Errorf("got %v", &pod)
	}
}

func TestTheSocketNeedsTheGateAndTheRightAlsoNeedsThePolicy(t *testing.T) {
	for args, want := range map[string]struct{ socket, right bool }{
		"":                                   {socket: true, right: true},
		"--kube-version v1.30.0-eks-1552ad0": {socket: true, right: true},
		"--kube-version v1.31.4+k3s1":        {socket: true, right: true},
		"--kube-version v1.29.15":            {socket: true},
		"--set gate.enabled=false":           {},
	} {
		manifest := mustRun(t, "helm", append([]string{"template", chartDir}, strings.Fields(args)...)...)
		for text, present := range map[string]bool{"/run/nri": want.socket, "pods/status": want.right, "ValidatingAdmissionPolicy": want.right} {
			if strings.Contains(manifest, text) != present {
				t.Errorf("with %q, %s is rendered: %t", args, text, !present)
			}
		}
	}
}

// kubectl goes on after a kind that the cluster lacks, but refuses a whole List for one unknown field.
func TestTheManifestGrantsTheRightOnlyInThePolicysList(t *testing.T) {
	var got []string
	for _, document := range documents(t, readFile(t, deployDir+"/daemonset.yaml")) {
		for _, object := range itemsOf(t, document) {
			if object.GetName() == "rwx-fsgroup-gate" {
				got = append(got, document.GetKind()+"/"+object.GetKind())
			}
		}
	}
	template := typed[corev1.PodTemplate](t, render(t), "PodTemplate/rwx-fsgroup-gate").Template
	if template.Spec.SecurityContext.AppArmorProfile == nil {
		t.Error("the List has no field that Kubernetes 1.29 lacks")
	}
	want := []string{"List/PodTemplate", "List/ValidatingAdmissionPolicy", "List/ValidatingAdmissionPolicyBinding", "List/ClusterRole", "List/ClusterRoleBinding"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestThePolicyConfinesWhoeverHasTheRight(t *testing.T) {
	all := render(t, "--set", "namespace.name=storage")
	role := typed[rbacv1.ClusterRole](t, all, "ClusterRole/rwx-fsgroup-gate")
	grant := typed[rbacv1.ClusterRoleBinding](t, all, "ClusterRoleBinding/rwx-fsgroup-gate")
	patch := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods/status"}, Verbs: []string{"patch"}}}
	agent := []rbacv1.Subject{{Kind: "ServiceAccount", Name: "rwx-fsgroup", Namespace: "storage"}}
	if !reflect.DeepEqual(role.Rules, patch) || grant.RoleRef.Name != role.Name || !slices.Equal(grant.Subjects, agent) {
		t.Errorf("got %v and %v", &role, &grant)
	}

	policy := typed[admissionv1.ValidatingAdmissionPolicy](t, all, "ValidatingAdmissionPolicy/rwx-fsgroup-gate")
	onlyTheAgent := []admissionv1.MatchCondition{{Name: "from-the-agent", Expression: `request.userInfo.username.matches("^system:serviceaccount:[^:]+:rwx-fsgroup$")`}}
	if *policy.Spec.FailurePolicy != admissionv1.Fail || !slices.Equal(policy.Spec.MatchConditions, onlyTheAgent) {
		t.Errorf("got %v", &policy)
	}
	binding := typed[admissionv1.ValidatingAdmissionPolicyBinding](t, all, "ValidatingAdmissionPolicyBinding/rwx-fsgroup-gate")
	everywhere := admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: policy.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}}
	if !reflect.DeepEqual(binding.Spec, everywhere) {
		t.Errorf("got %v", &binding)
	}
}
