// Package fakeapi is an API server in memory, for tests of faults that a real
// one does not have on demand. It needs no socket and no goroutine, so it works
// inside testing/synctest.
//
// It has no validation, defaults, finalizers or garbage collection. Its one
// subresource and its one patch is that of annotations through pods/status.
// A request for metadata alone gets whole objects, as its Accept header must allow.
package fakeapi

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// An informer reports each failed list to these handlers. One of them sleeps until 1 ms
// after the process's last error, which can be years ahead of a synctest bubble's clock.
func init() { utilruntime.ErrorHandlers = nil }

// Server holds the objects. Tests reach them through its methods, and the code
// under test through a Conn.
type Server struct {
	protobuf *protobuf.Serializer
	tables   []*table

	mu sync.Mutex
	// Versions from oldest to version can be watched from, and paged at.
	oldest, version int
}

// table holds the objects of one kind. None is changed once it is stored.
type table struct {
	Kind
	objects map[string]Object // By key.
	history []revision
	watches map[*watchStream]bool
}

// revision is one write. Before is nil for a creation, and after for a deletion.
type revision struct {
	version       int
	key           string
	before, after Object
}

func key(namespace, name string) string { return namespace + "/" + name }

func keyOf(object Object) string { return key(object.GetNamespace(), object.GetName()) }

// New returns a Server of pods, claims, PersistentVolumes, CSIDrivers, Leases,
// namespaces, Nodes, Events and the given custom resources.
func New(custom ...Kind) *Server {
	scheme := runtime.NewScheme() // It stays empty: a request's path tells the type.
	s := &Server{protobuf: protobuf.NewSerializer(scheme, scheme), oldest: 1, version: 1}
	for _, kind := range append(builtIn(), custom...) {
		s.tables = append(s.tables, &table{Kind: kind, objects: map[string]Object{}, watches: map[*watchStream]bool{}})
	}
	return s
}

// Put creates or replaces objects, whatever their resourceVersion. It stores
// copies. One without a UID keeps the stored one's, or is given a new one.
func (s *Server) Put(objects ...Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, object := range objects {
		s.store(s.tableOf(object), clone(object))
	}
}

// Delete removes the objects of these names, at once, if they exist.
func (s *Server) Delete(objects ...Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, object := range objects {
		if t := s.tableOf(object); t.objects[keyOf(object)] != nil {
			s.commit(t, keyOf(object), nil)
		}
	}
}

// Compact forgets all versions but the latest, so that a watch or a page that
// asks for one is told that it has expired. Open watches go on.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.oldest = s.version
	for _, t := range s.tables {
		t.history = nil
	}
}

// Get returns a copy of an object, or nil.
func Get[O Object](s *Server, namespace, name string) (object O) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stored, found := s.tableOf(object).objects[key(namespace, name)]; found {
		return clone(stored.(O))
	}
	return object
}

// List returns copies of all objects of a kind, by namespace and name.
func List[O Object](s *Server) (objects []O) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := s.tableOf(*new(O)).objects
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		objects = append(objects, clone(stored[key].(O)))
	}
	return objects
}

func (s *Server) tableOf(object Object) *table {
	for _, t := range s.tables {
		if reflect.TypeOf(t.Object) == reflect.TypeOf(object) {
			return t
		}
	}
	panic(fmt.Sprintf("fakeapi: New was given no Kind for %T", object))
}

// store takes an object over, and fills in what the server owns of it.
func (s *Server) store(t *table, object Object) {
	t.setKind(object)
	if old := t.objects[keyOf(object)]; old != nil {
		if object.GetUID() == "" {
			object.SetUID(old.GetUID())
		}
		object.SetCreationTimestamp(old.GetCreationTimestamp())
		object.SetResourceVersion(old.GetResourceVersion())
		if reflect.DeepEqual(object, old) {
			return
		}
		if object.GetUID() != old.GetUID() { // Another object of the same name.
			s.commit(t, keyOf(old), nil)
		}
	}
	if object.GetUID() == "" {
		object.SetUID(types.UID(fmt.Sprintf("00000000-0000-0000-0000-%012d", s.version+1)))
	}
	if t.objects[keyOf(object)] == nil {
		object.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
	}
	object.SetResourceVersion(strconv.Itoa(s.version + 1))
	s.commit(t, keyOf(object), object)
}

func (s *Server) commit(t *table, key string, object Object) {
	s.version++
	write := revision{s.version, key, t.objects[key], object}
	write.set(t.objects, object)
	t.history = append(t.history, write)
	for stream := range t.watches {
		stream.offer(write)
	}
}

func (r revision) set(objects map[string]Object, object Object) {
	if objects[r.key] = object; object == nil {
		delete(objects, r.key)
	}
}

// since returns the writes after a version.
func (t *table) since(version int) []revision {
	first, _ := slices.BinarySearchFunc(t.history, version+1, func(r revision, version int) int { return r.version - version })
	return t.history[first:]
}

// at returns the objects as they were at a version.
func (t *table) at(version int) map[string]Object {
	later := t.since(version)
	if len(later) == 0 {
		return t.objects
	}
	objects := maps.Clone(t.objects)
	for _, write := range slices.Backward(later) {
		write.set(objects, write.before)
	}
	return objects
}
