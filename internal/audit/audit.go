// Package audit tells, from the API alone, which pods kubelet leaves without
// their fsGroup and what the agent would do about it. It only reads.
package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// Options says what to audit.
type Options struct {
	Namespace string // Empty means all.
	PageSize  int64
	// Settings are those that the agent would run with.
	Settings config.Settings
	// AgentNamespace, if set, is where to look for an installed agent, whose settings then replace those.
	AgentNamespace string
	// AssumeVolumes lets the audit go by the claims alone where it may not list what is outside a namespace.
	AssumeVolumes bool
}

// Report is the result of an audit.
type Report struct {
	Namespace string `json:"namespace,omitempty"`
	// Pods counts all that have not ended.
	Pods     int       `json:"pods"`
	Findings []Finding `json:"findings"`
	Shared   []Sharing `json:"shared"`
	Exports  []Export  `json:"exports"`
	// Notes say what the audit cannot know, and what it left out.
	Notes []string `json:"notes"`
}

// Finding is a pod's scope to which kubelet applies no group: one whose pod has an
// fsGroup, one that the agent would change all the same, or one that may deny its pod.
type Finding struct {
	Namespace    string  `json:"namespace"`
	Pod          string  `json:"pod"`
	Claim        string  `json:"claim"`
	SubPath      string  `json:"subPath,omitempty"`
	Volume       string  `json:"volume,omitempty"`
	StorageClass string  `json:"storageClass,omitempty"`
	Driver       string  `json:"driver,omitempty"`
	FSGroup      *uint32 `json:"fsGroup,omitempty"`
	Pin          *uint32 `json:"pinnedGroup,omitempty"`
	// Owner is runAsUser or a user ID, if an annotation or an override asks for one.
	Owner    string `json:"owner,omitempty"`
	Maintain bool   `json:"maintain,omitempty"`
	// Override names the entry of the setting overrides that applies, and Mode is the mode under it.
	Override string      `json:"override,omitempty"`
	Mode     config.Mode `json:"mode"`
	// MayBeDenied says that neither kubelet nor the agent would change the scope, and that the pod is not root.
	MayBeDenied bool `json:"mayBeDenied,omitempty"`
	// Kubelet is why kubelet skips it.
	Kubelet policy.Skip `json:"kubelet"`
	// State is what the agent would report in the mode Audit, as far as the API tells.
	State  policy.State `json:"state"`
	Cause  string       `json:"cause"`
	Remedy string       `json:"remedy,omitempty"`
}

// Run audits a cluster.
func Run(ctx context.Context, client *cluster.Client, options Options) (Report, error) {
	var notes []string
	if options.AgentNamespace != "" {
		switch settings, err := InstalledSettings(ctx, client, options.AgentNamespace); {
		case err == nil:
			options.Settings, notes = settings, []string{"This goes by the settings of the agent in the namespace " + options.AgentNamespace + "."}
		case !apierrors.IsNotFound(err):
			notes = []string{"This goes by the default settings. An installed agent's may differ, and could not be read: " + text.Printable(err.Error())}
		}
	}
	inv, err := fetch(ctx, client, options)
	if err != nil {
		return Report{}, err
	}
	report := inv.report(options)
	report.Notes = append(report.Notes, notes...)
	return report, nil
}

// InstalledSettings reads the ConfigMap of the agent in a namespace.
func InstalledSettings(ctx context.Context, client *cluster.Client, namespace string) (config.Settings, error) {
	const key = "config.yaml"
	var configMap corev1.ConfigMap
	// The client's scheme has only the kinds that the agent reads.
	result := client.Core.Get().Namespace(namespace).Resource("configmaps").Name(cluster.AgentName).SetHeader("Accept", "application/json").Do(ctx)
	raw, _ := result.Raw()
	if err := cmp.Or(result.Error(), json.Unmarshal(raw, &configMap)); err != nil {
		return config.Settings{}, err
	}
	return config.Read(key, strings.NewReader(configMap.Data[key]))
}

func (inv *inventory) report(options Options) Report {
	slices.SortFunc(inv.pods, func(a, b *cluster.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	e := examiner{inventory: inv, settings: options.Settings, findings: []Finding{}, writers: map[policy.Location][]Finding{}}
	for _, pod := range inv.pods {
		for _, name := range pod.Claims() {
			e.examine(pod, name)
		}
	}
	return Report{
		Namespace: options.Namespace, Pods: inv.podsSeen, Findings: e.findings,
		Shared: sharings(e.writers), Exports: exports(inv.located, options.Namespace), Notes: e.notes(),
	}
}

func (e *examiner) notes() []string {
	notes := []string{}
	if slices.ContainsFunc(e.findings, Finding.wouldChange) {
		notes = append(notes, "Without the mount, an audit cannot know whether a volume is right already, belongs to another group, "+
			"is private or refuses changes. Install the agent with mode: Audit to learn all but the last; it writes nothing.")
	}
	if e.assumed {
		notes = append(notes, "You may not list PersistentVolumes or CSIDrivers, so each volume is judged by its claim alone: "+
			"its annotations and its driver's fsGroupPolicy may change the result.")
	}
	if e.namespacesUnread {
		notes = append(notes, "You may not list namespaces, so this assumes that no override with a namespaceSelector applies. "+
			"The agent reads the labels, and its result may differ.")
	}
	for _, leftOut := range []struct {
		count int
		what  string
	}{
		{e.byDriver, "mounts whose driver applies the group itself"},
		{e.otherKinds, "mounts of volumes that are neither CSI nor NFS, which the agent never touches"},
		{e.podsWithInline, "pods with inline CSI or NFS volumes, which the agent never touches"},
	} {
		if leftOut.count > 0 {
			notes = append(notes, fmt.Sprintf("Not listed: %s (%d).", leftOut.what, leftOut.count))
		}
	}
	return notes
}
