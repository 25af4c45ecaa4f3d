package perms

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
)

func TestBatchesThatWaitForACallShareTheNextAndItsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const waiting = 10
		errDiskFull := errors.New("the disk is full")
		var sizes []int
		answers, results := make(chan error), make(chan error, 1+waiting)
		a := newAnnouncer(func(batch []Change) error {
			sizes = append(sizes, len(batch))
			return <-answers
		})
		for range 1 + waiting {
			go func() { results <- a.announce(t.Context(), []Change{{}, {}}) }()
			synctest.Wait()
		}

		answers <- nil
		synctest.Wait()
		if returned := len(results); returned != 1 || <-results != nil {
			t.Errorf("after the first call %d workers have returned; want only the first, with no error", returned)
		}

		answers <- errDiskFull
		for range waiting {
			if err := <-results; !errors.Is(err, errDiskFull) {
				t.Errorf("a worker of the failed call got %v", err)
			}
		}
		if want := []int{2, 2 * waiting}; !slices.Equal(sizes, want) {
			t.Errorf("the calls had %v changes, want %v", sizes, want)
		}
	})
}

func TestAWorkerStopsWaitingForACallThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := make(chan error)
		defer close(hang)
		a := newAnnouncer(func([]Change) error { return <-hang })
		go func() { _ = a.announce(t.Context(), []Change{{}}) }()
		synctest.Wait()

		ctx, cancel := context.WithCancel(t.Context())
		go cancel()
		if err := a.announce(ctx, []Change{{}}); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want the context's error", err)
		}
	})
}
