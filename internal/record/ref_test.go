package record

import (
	"strings"
	"testing"

	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

func TestNamesAndLabelsAreValidAndTellScopesApart(t *testing.T) {
	x := func(n int) string { return strings.Repeat("x", n) }
	claims := []string{"a", "a.b", x(63), x(64), x(49) + "." + x(50), x(49) + "-" + x(50), x(239) + "." + x(13), x(252) + "a", x(252) + "b"}
	subPaths := []string{"", "a", "A", "a/b", "a-b", "a b", ".", "é", "\n", `\n`, "\xff", "\xfe", x(300) + "a", x(300) + "b", x(199) + "é"}
	status := after(warn(x(253), "p", policy.Failed))
	names, labelValues := map[string]bool{}, map[string]bool{}
	for _, name := range claims {
		labelValues[ClaimLabelValue(name)] = true
		for _, subPath := range subPaths {
			ref := RefOf(&cluster.Claim{Name: name}, subPath)
			names[ref.ObjectName()] = true
			if faults := validation.IsDNS1123Subdomain(ref.ObjectName()); faults != nil {
				t.Errorf("%s: %v", ref.ObjectName(), faults)
			}
			must(t, metavalidation.ValidateLabels(ref.labels(nil, status), field.NewPath("labels")).ToAggregate())
			if text.Printable(ref.SubPath) != ref.SubPath || len(ref.SubPath) > 256 {
				t.Errorf("%q is spelled %q", subPath, ref.SubPath)
			}
		}
	}
	if len(names) != len(claims)*len(subPaths) || len(labelValues) != len(claims) {
		t.Errorf("only %d names and %d label values differ", len(names), len(labelValues))
	}
}

// Stored records would be lost to an agent that spelled these otherwise. The hashes are from sha256sum.
func TestNamesAndLabelsStayTheSame(t *testing.T) {
	labels := home.labels(nil, after(warn("a", "p", policy.Failed)))
	if volume.ObjectName() != "data" || home.ObjectName() != "data-56ee07376fe1" {
		t.Errorf("the names are %s and %s", volume.ObjectName(), home.ObjectName())
	}
	if labels["rwx-fsgroup/claim"] != "data" || labels["rwx-fsgroup/within-cd6688d7eb59"] == "" || labels["rwx-fsgroup/warned-by-ca978112ca1b"] == "" {
		t.Errorf("the labels are %v", labels)
	}
}
