package plugin

import (
	"context"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/audit"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

const (
	unreadSettings = "the agent's settings"
	unreadLabels   = "the namespace's labels (no override with a namespaceSelector applies)"
)

// request returns what the agent decides by, as far as the user can read it. It
// names what it had to take as the default.
func (s *session) request(ctx context.Context, c claim, pod *cluster.Pod) (_ policy.Request, unread []string) {
	r := policy.Request{Settings: new(config.Default()), Pod: pod, Claim: c.Claim, Volume: c.volume, DriverPolicy: cluster.DriverPolicy(nil)}
	if c.assumed {
		unread = append(unread, "the PersistentVolume")
	}
	var driver storagev1.CSIDriver
	if c.volume.Driver != "" && c.volume.Driver != cluster.NFSDriver {
		if err := s.cluster.Storage.Get().Resource("csidrivers").Name(c.volume.Driver).Do(ctx).Into(&driver); err == nil {
			r.DriverPolicy = cluster.DriverPolicy(&driver)
		} else if !apierrors.IsNotFound(err) {
			unread = append(unread, "the CSIDriver")
		}
	}
	if settings, err := audit.InstalledSettings(ctx, s.cluster, s.agentNamespace); err == nil {
		r.Settings = &settings
	} else {
		unread = append(unread, unreadSettings)
	}
	if r.Settings.SelectsNamespaces() {
		if namespace, err := s.core.Namespaces().Get(ctx, c.Namespace, metav1.GetOptions{}); err == nil {
			r.Namespace = cluster.NewNamespace(namespace)
		} else {
			unread = append(unread, unreadLabels)
		}
	}
	if unread != nil { // Consent may stand in either, and the record says so if it is lacking.
		r.Settings.StaticVolumes = config.StaticFix
	}
	return r, unread
}
