package chart

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestTheBindingToEveryUserCanBeSwitchedOff(t *testing.T) {
	for values, want := range map[string]bool{
		everything: true,
		everything + ",plugin.bindAuthenticated=false": false,
		"plugin=null": true, // As under helm upgrade --reuse-values.
	} {
		all, bound := render(t, "--set", values), false
		for key := range all {
			if strings.Contains(key, "RoleBinding/") {
				subjects := typed[rbacv1.RoleBinding](t, all, key).Subjects
				bound = bound || slices.ContainsFunc(subjects, func(s rbacv1.Subject) bool { return s.Name == "system:authenticated" })
			}
		}
		if hasRole := all["Role/rwx-fsgroup-plugin"] != nil; bound != want || !hasRole {
			t.Errorf("--set %s: every user is bound %t, and the Role is there %t", values, bound, hasRole)
		}
	}
}

func TestAQuotaCoversTheAgentsPriorityClassAndLimitsNothing(t *testing.T) {
	for class, args := range map[string][]string{"system-node-critical": nil, "storage": {"--set", "priorityClassName=storage"}} {
		want := corev1.ResourceQuotaSpec{ScopeSelector: &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{
			{ScopeName: corev1.ResourceQuotaScopePriorityClass, Operator: corev1.ScopeSelectorOpIn, Values: []string{class}},
		}}}
		if got := typed[corev1.ResourceQuota](t, render(t, args...), "ResourceQuota/rwx-fsgroup").Spec; !reflect.DeepEqual(got, want) {
			t.Errorf("for %s, got %v", class, &got)
		}
	}
	if render(t, "--set", "priorityClassName=")["ResourceQuota/rwx-fsgroup"] != nil {
		t.Error("there is a quota without a priority class")
	}
}
