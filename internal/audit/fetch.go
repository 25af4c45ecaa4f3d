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
// only the claims and volumes that those use.
type inventory struct {
	podsSeen, podsWithInline int

	pods    []*cluster.Pod
	claims  map[types.NamespacedName]claim
	volumes map[string]*cluster.Volume
	drivers map[string]storagev1.FSGroupPolicy
}

type claim struct {
	*cluster.Claim // Nil if it does not exist.
	wantsMany      bool
}

func newInventory() *inventory {
	return &inventory{
		claims:  map[types.NamespacedName]claim{},
		volumes: map[string]*cluster.Volume{},
		drivers: map[string]storagev1.FSGroupPolicy{},
	}
}

func (inv *inventory) addPod(full *corev1.Pod) {
	inv.podsSeen++
	pod := cluster.NewPod(full)
	if pod.FSGroup != nil && len(pod.Inline) > 0 {
		inv.podsWithInline++
	}
	// A pod that has ended still counts: its Job may have failed for this very reason.
	if len(pod.Mounts) == 0 || full.DeletionTimestamp != nil {
		return
	}
	inv.pods = append(inv.pods, pod)
	for _, name := range pod.Claims() {
		inv.claims[types.NamespacedName{Namespace: pod.Namespace, Name: name}] = claim{}
	}
}

func (inv *inventory) addClaim(full *corev1.PersistentVolumeClaim) {
	name := types.NamespacedName{Namespace: full.Namespace, Name: full.Name}
	if _, used := inv.claims[name]; used {
		inv.claims[name] = claim{cluster.NewClaim(full), slices.Contains(full.Spec.AccessModes, corev1.ReadWriteMany)}
		inv.volumes[full.Spec.VolumeName] = nil
	}
}

func (inv *inventory) addVolume(full *corev1.PersistentVolume) {
	if _, used := inv.volumes[full.Name]; used {
		inv.volumes[full.Name] = cluster.NewVolume(full)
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
	if err := each(ctx, in(client.Core, "", "persistentvolumes"), inv.addVolume); err != nil {
		return nil, err
	}
	if err := each(ctx, in(client.Storage, "", "csidrivers"), inv.addDriver); err != nil {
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

// each visits the objects of a listing, holding one page at a time.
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
			return l.explain(err)
		}
		list, err := meta.ListAccessor(page)
		if err != nil {
			return l.explain(err)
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
			return l.explain(err)
		}
		if options.Continue = list.GetContinue(); options.Continue == "" {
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

func (l listing) explain(err error) error {
	hint := ""
	switch {
	case apierrors.IsForbidden(err):
		hint = "\nAn audit needs the right to list pods and persistentvolumeclaims (with -n, in that namespace only), " +
			"persistentvolumes and csidrivers."
	case apierrors.IsUnauthorized(err):
		hint = "\nAn audit never renews a login. Run any kubectl command, and try again."
	}
	return fmt.Errorf("listing %s: %w%s", l.resource, err, hint)
}
