package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// maxOverrides bounds the work of each decision, which goes through the entries in order.
const maxOverrides = 256

// Override is one entry of the setting overrides: what holds for the volumes that it
// matches. A nil field leaves the choice to the other settings.
type Override struct {
	Match Match `json:"match"`

	Mode          *Mode          `json:"mode"`
	Rule          *perms.Rule    `json:"rule"`
	StaticVolumes *StaticVolumes `json:"staticVolumes"`
	Group         *Group         `json:"group"`
	Owner         *Owner         `json:"owner"`
	ACL           *bool          `json:"acl"`
	Maintain      *bool          `json:"maintain"`
	ActAsOwner    *bool          `json:"actAsOwner"`
}

// Match holds conditions, all of which must be met. One that is nil is met by every
// volume. The names are in lower case.
type Match struct {
	StorageClasses    []string  `json:"storageClasses"`
	Namespaces        []string  `json:"namespaces"`
	NamespaceSelector *Selector `json:"namespaceSelector"`
	Drivers           []string  `json:"drivers"`
}

func (m *Match) complete() error {
	if reflect.ValueOf(*m).IsZero() {
		return errors.New("it is empty; for an entry that applies to every volume, leave match out")
	}
	return nil
}

// Selector is a Kubernetes label selector that is not empty.
type Selector struct {
	metav1.LabelSelector
	compiled labels.Selector
}

func (s *Selector) complete() (err error) {
	s.compiled, err = metav1.LabelSelectorAsSelector(&s.LabelSelector)
	return err
}

// Matches reports whether an object with these labels is selected.
func (s Selector) Matches(set map[string]string) bool { return s.compiled.Matches(labels.Set(set)) }

// OverrideName names an entry by its index, as Helm's --set does.
func OverrideName(index int) string { return fmt.Sprintf("overrides[%d]", index) }

// SelectsNamespaces reports whether any override needs the labels of namespaces.
func (s Settings) SelectsNamespaces() bool {
	return slices.ContainsFunc(s.Overrides, func(o Override) bool { return o.Match.NamespaceSelector != nil })
}

// checkOverride finds what a stray dash does, which splits one entry into a
// match without values, and values that would then apply to every volume.
func checkOverride(override Override, isLast bool) error {
	if reflect.DeepEqual(override, Override{Match: override.Match}) {
		return errors.New("it sets nothing; to exempt volumes from later entries, give it a mode")
	}
	if reflect.ValueOf(override.Match).IsZero() && !isLast {
		return errors.New("it has no match, so it applies to every volume and hides the entries after it; move it to the end")
	}
	return nil
}

// checkExpression checks an entry of matchExpressions.
func checkExpression(expression metav1.LabelSelectorRequirement) error {
	if expression.Key == "" || expression.Operator == "" {
		return errors.New("an expression needs a key and an operator")
	}
	needsValues := expression.Operator == metav1.LabelSelectorOpIn || expression.Operator == metav1.LabelSelectorOpNotIn
	if needsValues != (len(expression.Values) > 0) {
		return errors.New("operators In and NotIn need values; Exists and DoesNotExist take none")
	}
	return nil
}
