package plugin

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/audit"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// claim is a bound claim and its volume.
type claim struct {
	*cluster.Claim
	volume *cluster.Volume
	// assumed says that the user may not read the volume, which is guessed from the claim.
	assumed bool
}

func (c claim) String() string { return "claim " + c.Namespace + "/" + c.Name }

func claimName(arg string) (string, error) {
	return objectName(arg, "claim", "pvc", "persistentvolumeclaim", "persistentvolumeclaims", "vown", "volumeownership", "volumeownerships", "volumeownership.rwx-fsgroup.github.io")
}

func (s *session) claim(ctx context.Context, arg string) (claim, error) {
	name, err := claimName(arg)
	if err != nil {
		return claim{}, err
	}
	pvc, err := s.core.PersistentVolumeClaims(s.namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return claim{}, failed("read claim "+s.namespace+"/"+name, err)
	}
	c := claim{Claim: cluster.NewClaim(pvc)}
	if pvc.Status.Phase != corev1.ClaimBound {
		return c, fmt.Errorf("%s has no volume: it is %s", c, pvc.Status.Phase)
	}
	switch pv, err := s.core.PersistentVolumes().Get(ctx, c.Volume, metav1.GetOptions{}); {
	case apierrors.IsForbidden(err):
		c.volume, c.assumed = cluster.AssumeVolume(pvc), true
	case err != nil:
		return c, failed("read PersistentVolume "+c.Volume, err)
	default:
		c.volume = cluster.NewVolume(pv)
	}
	return c, nil
}

// records returns the records of a subPath, of the scopes around it and of those inside it.
// Their text may have control characters, so it must be escaped before it is printed.
func (s *session) records(ctx context.Context, c claim, subPath string) (record.Records, error) {
	records, err := record.List(ctx, s.cluster, record.RefOf(c.Claim, subPath))
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		err = refusal // Without the advice for an agent that lacks a right.
	}
	if err != nil {
		return nil, failed("read the VolumeOwnerships of "+c.String(), err)
	}
	return records.Migrated(), nil
}

// These name what request could not read.
const (
	unreadSettings = "the agent's settings"
	unreadLabels   = "the namespace's labels (no override with a namespaceSelector applies)"
)

// request returns the input of the agent's policy for a pod, as far as the user can read it.
// What cannot be read gets its default, and is named in unread.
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
	if unread != nil {
		// Consent for a static volume may be on the PersistentVolume or in the settings.
		// Assume that it is given: if it is not, the record has a Warning.
		r.Settings.StaticVolumes = config.StaticFix
	}
	return r, unread
}
