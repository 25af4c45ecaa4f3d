// Package cluster is the agent's access to the API server. It has a [Cache] of the node's pods and
// their claims, volumes and drivers; the [Leases] that let one node at a time write to a scope;
// and a [Client] for records, passes, Events and single look-ups.
package cluster

import (
	"errors"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// AgentName marks all that the agent creates, as label, field manager and user agent.
const AgentName = "rwx-fsgroup"

const managedByLabel = "app.kubernetes.io/managed-by"

// Client reaches the API groups that the agent uses. The generated
// clientset would keep every other group in each node's memory too.
type Client struct {
	Core, Storage, Coordination *rest.RESTClient
	events, records, passes     *rest.RESTClient
	// Parameters encodes list options.
	Parameters runtime.ParameterCodec
}

// NewClient returns a Client whose requests share one connection.
func NewClient(config *rest.Config, version string) (*Client, error) {
	scheme := newScheme()
	config = rest.CopyConfig(config)
	config.UserAgent = AgentName + "/" + version
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", config.Host, err)
	}

	forGroup := func(apiPath string, group schema.GroupVersion) (*rest.RESTClient, error) {
		config := rest.CopyConfig(config)
		config.APIPath, config.GroupVersion = apiPath, &group
		// Each client has its own rate limit, so that look-ups never hold up an Event or a Lease's renewal.
		config.QPS, config.Burst = 50, 100
		return rest.RESTClientForConfigAndClient(config, httpClient)
	}
	core, coreErr := forGroup("/api", corev1.SchemeGroupVersion)
	events, eventsErr := forGroup("/api", corev1.SchemeGroupVersion)
	storage, storageErr := forGroup("/apis", storagev1.SchemeGroupVersion)
	coordination, coordinationErr := forGroup("/apis", coordinationv1.SchemeGroupVersion)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON // Custom resources have no protobuf.
	records, recordsErr := forGroup("/apis", RecordResource().GroupVersion())
	passes, passesErr := forGroup("/apis", RecordResource().GroupVersion())
	if err := errors.Join(coreErr, eventsErr, storageErr, coordinationErr, recordsErr, passesErr); err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", config.Host, err)
	}
	return &Client{
		Core: core, Storage: storage, Coordination: coordination, events: events, records: records, passes: passes,
		Parameters: runtime.NewParameterCodec(scheme),
	}, nil
}

// newScheme knows only the kinds that a Client is used for.
func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	for group, kinds := range map[schema.GroupVersion][]runtime.Object{
		corev1.SchemeGroupVersion: {
			&corev1.Pod{}, &corev1.PodList{}, &corev1.Event{}, &corev1.Namespace{}, &corev1.NamespaceList{},
			&corev1.PersistentVolumeClaim{}, &corev1.PersistentVolumeClaimList{}, &corev1.PersistentVolume{}, &corev1.PersistentVolumeList{},
		},
		storagev1.SchemeGroupVersion:      {&storagev1.CSIDriver{}, &storagev1.CSIDriverList{}},
		coordinationv1.SchemeGroupVersion: {&coordinationv1.Lease{}, &coordinationv1.LeaseList{}},
	} {
		scheme.AddKnownTypes(group, kinds...)
		metav1.AddToGroupVersion(scheme, group)
	}
	records := RecordResource().GroupVersion()
	scheme.AddKnownTypeWithName(records.WithKind(RecordKind), &RawRecord{})
	scheme.AddKnownTypeWithName(records.WithKind(RecordKind+"List"), &RawRecordList{})
	scheme.AddKnownTypeWithName(records.WithKind(PassKind), &RawPass{})
	scheme.AddKnownTypeWithName(records.WithKind(PassKind+"List"), &RawPassList{})
	metav1.AddToGroupVersion(scheme, records)
	return scheme
}
