package cluster

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"
)

// onlyKey is the key of the one object that an informer from startByName can have.
const onlyKey = ""

// startByName starts an informer for one object. affected says what to look at again
// when the object has changed, or the error that is returned in its place.
func startByName[O Object, T any](c *Cache, query Query, transform func(O) T, affected func() []Change) *Informer[T] {
	return StartInformer(c.ctx, InformerConfig[O, T]{
		Query:     query,
		Key:       func(O) string { return onlyKey },
		Transform: transform,
		Changed:   func(string, T, T) { c.update(affected) },
		Failed:    func(error) { c.Failed() },
		StatusChanged: func(old, current InformerStatus) {
			c.logFirstError(old, current)
			// After the first list, the last known object outlasts any error. Only a
			// missing RBAC rule still matters, since the agent is not ready while it lasts.
			if !old.Synced || IsInstallFault(old.Err) {
				c.update(affected)
			}
		},
	})
}

// informerSet holds the informers from startByName for one kind, by the names of their objects.
type informerSet[Name comparable, T any] map[Name]*Informer[*T]

// runExactly leaves one informer running for each wanted name, and no other.
func (s informerSet[Name, T]) runExactly(wanted sets.Set[Name], start func(Name) *Informer[*T]) {
	for name, informer := range s {
		if !wanted.Has(name) {
			informer.Stop()
			delete(s, name)
		}
	}
	for name := range wanted {
		if s[name] == nil {
			s[name] = start(name)
		}
	}
}

// get returns an object, or nil if it is not followed, not listed yet, or absent.
func (s informerSet[Name, T]) get(name Name) *T {
	if s[name] == nil {
		return nil
	}
	object, _ := s[name].Get(onlyKey)
	return object
}

// lookUp is get with the reason for a nil. description, such as "claim data", begins an ErrAbsent.
func (s informerSet[Name, T]) lookUp(name Name, description string) (*T, error) {
	if s[name] == nil {
		return nil, ErrLoading // The update that starts its informer is waiting for the Cache's mutex.
	}
	if err := s[name].Status().Unanswered(); err != nil {
		return nil, err
	}
	if object := s.get(name); object != nil {
		return object, nil
	}
	return nil, fmt.Errorf("%s %w", description, ErrAbsent)
}

// lastErrors returns each informer's InformerStatus.Err, which may be nil.
func (s informerSet[Name, T]) lastErrors() (errs []error) {
	for _, informer := range s {
		errs = append(errs, informer.Status().Err)
	}
	return errs
}
