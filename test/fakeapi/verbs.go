package fakeapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// serve carries a request out. A watch breaks when link ends.
func (c *call) serve(link context.Context) *http.Response {
	if c.table == nil {
		return c.unknownPath()
	}
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	var result runtime.Object
	var err *apierrors.StatusError
	code := http.StatusOK
	switch c.Verb {
	case VerbWatch:
		return c.watch(link)
	case VerbGet:
		result, err = c.stored(metav1.Preconditions{})
	case VerbList:
		result, err = c.list()
	case VerbCreate:
		code = http.StatusCreated
		result, err = c.create()
	case VerbUpdate:
		result, err = c.update()
	case VerbPatch:
		result, err = c.patchAnnotations()
	case VerbDelete:
		result, err = typed(metav1.Status{Status: metav1.StatusSuccess}), c.delete()
	default:
		err = apierrors.NewMethodNotSupported(c.resource, string(c.Verb))
	}
	if err != nil {
		return c.refuse(err)
	}
	return c.reply(code, result)
}

// stored returns the object that the path names, if it is the wanted one.
func (c *call) stored(want metav1.Preconditions) (Object, *apierrors.StatusError) {
	switch object := c.table.objects[key(c.Namespace, c.Name)]; {
	case object == nil:
		return nil, apierrors.NewNotFound(c.resource, c.Name)
	case want.UID != nil && *want.UID != object.GetUID(), want.ResourceVersion != nil && *want.ResourceVersion != object.GetResourceVersion():
		return nil, apierrors.NewConflict(c.resource, c.Name, errors.New("the object has been modified"))
	default:
		return object, nil
	}
}

func (c *call) create() (Object, *apierrors.StatusError) {
	object := clone(c.table.Object)
	if err := c.decode(object); err != nil {
		return nil, err
	}
	if prefix := object.GetGenerateName(); prefix != "" && object.GetName() == "" {
		object.SetName(fmt.Sprintf("%s%05d", prefix, c.server.version))
	}
	object.SetNamespace(c.Namespace)
	object.SetUID("")
	switch {
	case object.GetName() == "", object.GetResourceVersion() != "":
		return nil, apierrors.NewBadRequest("a new object needs a name, and has no resourceVersion")
	case c.table.objects[keyOf(object)] != nil:
		return nil, apierrors.NewAlreadyExists(c.resource, object.GetName())
	}
	c.server.store(c.table, object)
	return object, nil
}

// update always needs the resourceVersion, as Leases and custom resources do.
func (c *call) update() (Object, *apierrors.StatusError) {
	object := clone(c.table.Object)
	if err := c.decode(object); err != nil {
		return nil, err
	}
	if object.GetName() != c.Name {
		return nil, apierrors.NewBadRequest("the object's name is not the one in the path")
	}
	object.SetNamespace(c.Namespace)
	want := metav1.Preconditions{ResourceVersion: new(object.GetResourceVersion())}
	if uid := object.GetUID(); uid != "" {
		want.UID = &uid
	}
	if _, err := c.stored(want); err != nil {
		return nil, err
	}
	c.server.store(c.table, object)
	return object, nil
}

// patchAnnotations serves a merge patch through pods/status, and of that only the annotations that it sets.
func (c *call) patchAnnotations() (Object, *apierrors.StatusError) {
	if !c.isPodStatusPatch() || c.raw.Header.Get("Content-Type") != string(types.MergePatchType) {
		return nil, apierrors.NewMethodNotSupported(c.resource, string(c.Verb))
	}
	var patch metav1.PartialObjectMetadata
	if err := json.Unmarshal(c.body, &patch); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	var want metav1.Preconditions
	if patch.UID != "" {
		want.UID = &patch.UID
	}
	stored, err := c.stored(want)
	if err != nil {
		return nil, err
	}
	object := clone(stored)
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), patch.Annotations))
	c.server.store(c.table, object)
	return object, nil
}

func (c *call) delete() *apierrors.StatusError {
	var options metav1.DeleteOptions
	if err := c.decode(&options); err != nil {
		return err
	}
	object, err := c.stored(*cmp.Or(options.Preconditions, &metav1.Preconditions{}))
	if err == nil {
		c.server.commit(c.table, keyOf(object), nil)
	}
	return err
}

// list returns the latest objects, or the next page of those that the first page saw.
func (c *call) list() (runtime.Object, *apierrors.StatusError) {
	selects, err := c.selector()
	if err != nil {
		return nil, err
	}
	if c.number("resourceVersion") > c.server.version {
		err := apierrors.NewTimeoutError("Too large resource version", 1)
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge}}
		return nil, err
	}
	version := c.server.version
	firstPage, after, continued := strings.Cut(c.Query.Get("continue"), ":")
	if continued {
		if version, _ = strconv.Atoi(firstPage); version < c.server.oldest {
			return nil, apierrors.NewResourceExpired("the continue parameter is too old")
		}
	}

	list := clone(c.table.List)
	c.table.setKind(list)
	listMeta := list.(metav1.ListInterface)
	listMeta.SetResourceVersion(strconv.Itoa(version))
	var items []runtime.Object
	for _, object := range selected(c.table.at(version), selects) {
		if keyOf(object) <= after {
			continue
		}
		if limit := c.number("limit"); limit > 0 && len(items) == limit {
			listMeta.SetContinue(fmt.Sprintf("%d:%s", version, after))
			break
		}
		items, after = append(items, object), keyOf(object)
	}
	if err := meta.SetList(list, items); err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	return list, nil
}

func (c *call) selector() (func(Object) bool, *apierrors.StatusError) {
	byLabel, labelErr := labels.Parse(c.Query.Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(c.Query.Get("fieldSelector"))
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	for _, term := range byField.Requirements() {
		if !fieldsOf(c.table.Object).Has(term.Field) {
			return nil, apierrors.NewBadRequest("field label not supported: " + term.Field)
		}
	}
	name, named := byField.RequiresExactMatch("metadata.name") // It spares most objects the rest.
	return func(object Object) bool {
		return object != nil && (!named || object.GetName() == name) && (c.Namespace == "" || object.GetNamespace() == c.Namespace) &&
			byLabel.Matches(labels.Set(object.GetLabels())) && byField.Matches(fieldsOf(object))
	}, nil
}

func selected(all map[string]Object, selects func(Object) bool) (objects []Object) {
	for _, object := range all {
		if selects(object) {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, func(a, b Object) int { return cmp.Compare(keyOf(a), keyOf(b)) })
	return objects
}

// number returns a parameter, or 0.
func (c *call) number(name string) int {
	value, _ := strconv.Atoi(c.Query.Get(name))
	return value
}
