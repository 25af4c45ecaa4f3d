package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// inventory is what is kept of a cluster: only the pods that mount a claim, and
// only the claims, volumes and namespaces that those use. Each listing adds empty
// entries for the objects that it refers to, and the next listing fills in only those.
type inventory struct {
	podsSeen, podsWithInline int

	pods    []*cluster.Pod
	claims  map[types.NamespacedName]claim
	volumes map[string]*cluster.Volume
	drivers map[string]storagev1.FSGroupPolicy
	// namespaces holds nil for one whose labels have not been read.
	namespaces map[string]*cluster.Namespace
	// readOnlyClaims holds the claims that a pod has kubelet mount read-only.
	readOnlyClaims map[podClaim]bool
	located        []located
	// assumed says that volumes or drivers could not be listed.
	assumed bool
	// namespacesUnread says that an override needs their labels, and they could not be listed.
	namespacesUnread bool
}

type podClaim struct {
	pod   *cluster.Pod
	claim string
}

type claim struct {
	*cluster.Claim // Nil if it does not exist.
	wantsMany      bool
	// assumedVolume is what the claim tells of its volume.
	assumedVolume *cluster.Volume
}

func newInventory() *inventory {
	return &inventory{
		claims:  map[types.NamespacedName]claim{},
		volumes: map[string]*cluster.Volume{},
		drivers: map[string]storagev1.FSGroupPolicy{},

		namespaces:     map[string]*cluster.Namespace{},
		readOnlyClaims: map[podClaim]bool{},
	}
}

func (inv *inventory) addPod(full *corev1.Pod) {
	pod := cluster.NewPod(full)
	if pod.Ended {
		return
	}
	inv.podsSeen++
	if pod.FSGroup != nil && len(pod.Inline) > 0 {
		inv.podsWithInline++
	}
	if len(pod.Mounts) == 0 || full.DeletionTimestamp != nil || pod.Helper {
		return
	}
	inv.pods = append(inv.pods, pod)
	inv.namespaces[pod.Namespace] = nil
	for _, name := range pod.Claims() {
		inv.claims[types.NamespacedName{Namespace: pod.Namespace, Name: name}] = claim{}
	}
	for _, volume := range full.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil && source.ReadOnly {
			inv.readOnlyClaims[podClaim{pod, source.ClaimName}] = true
		}
	}
}

func (inv *inventory) addClaim(full *corev1.PersistentVolumeClaim) {
	name := types.NamespacedName{Namespace: full.Namespace, Name: full.Name}
	if _, used := inv.claims[name]; used {
		inv.claims[name] = claim{cluster.NewClaim(full), slices.Contains(full.Spec.AccessModes, corev1.ReadWriteMany), cluster.AssumeVolume(full)}
		inv.volumes[full.Spec.VolumeName] = nil
	}
}

func (inv *inventory) addVolume(full *corev1.PersistentVolume) {
	volume := cluster.NewVolume(full)
	if _, used := inv.volumes[full.Name]; used {
		inv.volumes[full.Name] = volume
	}
	if volume.Driver != "" {
		inv.located = append(inv.located, locate(volume))
	}
}

func (inv *inventory) assumeVolumes() {
	inv.assumed = true
	for _, claim := range inv.claims {
		if claim.assumedVolume != nil {
			inv.volumes[claim.Volume] = claim.assumedVolume
		}
	}
}

func (inv *inventory) addNamespace(full *corev1.Namespace) {
	if _, used := inv.namespaces[full.Name]; used {
		inv.namespaces[full.Name] = cluster.NewNamespace(full)
	}
}

func (inv *inventory) addDriver(full *storagev1.CSIDriver) {
	inv.drivers[full.Name] = cluster.DriverPolicy(full)
}

func fetch(ctx context.Context, client *cluster.Client, options Options) (*inventory, error) {
	inv := newInventory()
	in := func(group *rest.RESTClient, namespace, resource string) listing {
		return listing{group, client.Parameters, namespace, resource, options.PageSize}
	}
	if err := each(ctx, in(client.Core, options.Namespace, "pods"), inv.addPod); err != nil {
		return nil, err
	}
	if err := each(ctx, in(client.Core, options.Namespace, "persistentvolumeclaims"), inv.addClaim); err != nil {
		return nil, err
	}
	mayAssume := func(err error) bool { return options.AssumeVolumes && apierrors.IsForbidden(err) }
	if err := each(ctx, in(client.Core, "", "persistentvolumes"), inv.addVolume); mayAssume(err) {
		inv.assumeVolumes()
	} else if err != nil {
		return nil, err
	}
	if err := each(ctx, in(client.Storage, "", "csidrivers"), inv.addDriver); mayAssume(err) {
		inv.assumed = true
	} else if err != nil {
		return nil, err
	}
	if !options.Settings.SelectsNamespaces() {
		return inv, nil
	}
	if err := each(ctx, in(client.Core, "", "namespaces"), inv.addNamespace); mayAssume(err) {
		inv.namespacesUnread = true
	} else if err != nil {
		return nil, err
	}
	return inv, nil
}

type listing struct {
	group               *rest.RESTClient
	parameters          runtime.ParameterCodec
	namespace, resource string
	pageSize            int64
}

// each visits the objects of a listing, holding one page at a time. Unlike client-go's
// pager, it goes on when a long listing's snapshot expires, rather than fail or fetch all at once.
func each[T runtime.Object](ctx context.Context, l listing, visit func(T)) error {
	options := metav1.ListOptions{Limit: l.pageSize}
	for {
		page, err := l.group.Get().NamespaceIfScoped(l.namespace, l.namespace != "").Resource(l.resource).
			VersionedParams(&options, l.parameters).Do(ctx).Get()
		if token := resumeToken(err); token != "" && token != options.Continue {
			options.Continue = token
			continue
		}
		if err != nil {
			return l.wrap(err)
		}
		list, err := meta.ListAccessor(page)
		if err != nil {
			return l.wrap(err)
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			object, ok := item.(T)
			if !ok {
				return fmt.Errorf("the server sent a %T", item)
			}
			visit(object)
			return nil
		})
		if err != nil {
			return l.wrap(err)
		}
		options.Continue = list.GetContinue()
		if options.Continue == "" {
			return nil
		}
	}
}

// resumeToken is where to go on, in newer data, if a listing has outlasted its snapshot.
func resumeToken(err error) string {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsResourceExpired(err) {
		return status.ErrStatus.Continue
	}
	return ""
}

// wrap adds what to do about a refusal.
func (l listing) wrap(err error) error {
	hint := ""
	switch {
	case apierrors.IsForbidden(err):
		hint = "\nAn audit needs the right to list pods and persistentvolumeclaims (with -n, in that namespace only), " +
			"persistentvolumes and csidrivers; and namespaces, if an override has a namespaceSelector."
	case apierrors.IsUnauthorized(err):
		hint = "\nAn audit never renews a login. Run any kubectl command, and try again."
	}
	return fmt.Errorf("listing %s: %w%s", l.resource, err, hint)
}
