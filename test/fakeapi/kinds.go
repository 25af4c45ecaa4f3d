package fakeapi

import (
	"cmp"
	"reflect"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Object is a pointer to an API object, such as *corev1.Pod.
type Object interface {
	runtime.Object
	metav1.Object
}

// Kind describes one kind of object.
type Kind struct {
	Resource schema.GroupVersionResource
	// Object and List are empty values of its types.
	Object Object
	List   runtime.Object
	// Name is needed only if it is not that of the Go type.
	Name string

	protobuf bool // A custom resource has only JSON.
}

func builtIn() []Kind {
	core := corev1.SchemeGroupVersion.WithResource
	return []Kind{
		{core("pods"), &corev1.Pod{}, &corev1.PodList{}, "", true},
		{core("persistentvolumeclaims"), &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolumeClaimList{}, "", true},
		{core("persistentvolumes"), &corev1.PersistentVolume{}, &corev1.PersistentVolumeList{}, "", true},
		{core("namespaces"), &corev1.Namespace{}, &corev1.NamespaceList{}, "", true},
		{core("nodes"), &corev1.Node{}, &corev1.NodeList{}, "", true},
		{core("events"), &corev1.Event{}, &corev1.EventList{}, "", true},
		{storagev1.SchemeGroupVersion.WithResource("csidrivers"), &storagev1.CSIDriver{}, &storagev1.CSIDriverList{}, "", true},
		{coordinationv1.SchemeGroupVersion.WithResource("leases"), &coordinationv1.Lease{}, &coordinationv1.LeaseList{}, "", true},
	}
}

// setKind fills in the apiVersion and kind of an object or a list.
func (k *Kind) setKind(object runtime.Object) {
	name := cmp.Or(k.Name, reflect.TypeOf(k.Object).Elem().Name())
	if meta.IsListType(object) {
		name += "List"
	}
	object.GetObjectKind().SetGroupVersionKind(k.Resource.GroupVersion().WithKind(name))
}

// fieldsOf returns what a field selector can name.
func fieldsOf(object Object) fields.Set {
	set := fields.Set{"metadata.name": object.GetName(), "metadata.namespace": object.GetNamespace()}
	if pod, ok := object.(*corev1.Pod); ok {
		set["spec.nodeName"], set["status.phase"] = pod.Spec.NodeName, string(pod.Status.Phase)
	}
	return set
}

func clone[O runtime.Object](object O) O { return object.DeepCopyObject().(O) }
