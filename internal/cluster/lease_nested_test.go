package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func takeScope(t *testing.T, leases *Leases, volume, subPath string, last *HeldError) (*Lease, *HeldError) {
	lease, err := leases.Take(t.Context(), LeaseScope{fmt.Sprintf("scope-%s-%x", volume, subPath), volume, subPath}, &Volume{}, last)
	held, ok := errors.AsType[*HeldError](err)
	if err != nil && !ok {
		t.Error(err)
	}
	return lease, held
}

func TestNestedScopesExcludeEachOtherAndSiblingsDoNot(t *testing.T) {
	for _, c := range []struct {
		first, volume, second string
		excluded              bool
	}{
		{"", "v", "a/b", true}, {"a/b", "v", "", true}, {"a", "v", "a/b", true}, {"a\xff/b", "v", "a\xff", true},
		{"a", "v", "b", false}, {"a", "v", "ab", false}, {"a\xff", "v", "a\xfe", false}, {"", "w", "a", false},
	} {
		for _, sameNode := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				api := fakeapi.New()
				first, _ := startLeases(t.Context(), t, api, "node1")
				second, _ := startLeases(t.Context(), t, api, "node2")
				if sameNode {
					second = first
				}
				_, _ = takeScope(t, first, "v", c.first, nil)
				_, held := takeScope(t, second, c.volume, c.second, nil)
				leases := len(fakeapi.List[*coordinationv1.Lease](api))
				if (held != nil) != c.excluded || c.excluded && (held.Holder != "node1" || leases != 1) {
					t.Errorf("%+v: %v, and %d Leases", c, held, leases)
				}
			})
		}
	}
}

func TestOfTwoThatSeeEachOtherOneGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, taken := fakeapi.New(), make(chan bool)
		for _, subPath := range []string{"", "a"} {
			leases, conn := startLeases(t.Context(), t, api, "node"+subPath)
			conn.Inject(fakeapi.Fault{Delay: time.Second}) // Both write, and then both list.
			go func() {
				lease, _ := takeScope(t, leases, "v", subPath, nil)
				taken <- lease != nil
			}()
		}
		if a, b := <-taken, <-taken; a == b {
			t.Errorf("both have it: %t", a)
		}
	})
}

func TestARenewalDoesNotPassForALaterTake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakeapi.New()
		first, _ := startLeases(t.Context(), t, api, "node1")
		second, conn := startLeases(t.Context(), t, api, "node2")
		lease, _ := takeScope(t, first, "v", "", nil)
		go func() { _ = holdFor(t.Context(), lease, time.Minute, time.Hour) }()
		time.Sleep(renewAfter - time.Second)
		conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbCreate, Delay: 3 * time.Second})
		if _, held := takeScope(t, second, "v", "a", nil); held == nil {
			t.Error("both have it")
		}
	})
}

func TestANestedLeaseIsAwaitedWithoutWritesAndLapsesWithItsHolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakeapi.New()
		first, firstConn := startLeases(t.Context(), t, api, "node1")
		second, conn := startLeases(t.Context(), t, api, "node2")
		lease, _ := takeScope(t, first, "v", "a", nil)
		stopped := make(chan error, 1)
		go func() { stopped <- holdFor(t.Context(), lease, time.Hour, time.Hour) }()
		time.AfterFunc(time.Minute, func() { firstConn.SetUnreachable(true) })

		began := time.Now()
		for _, held := takeScope(t, second, "v", "", nil); held != nil && time.Since(began) < time.Hour; {
			time.Sleep(time.Second)
			_, held = takeScope(t, second, "v", "", held)
		}

		if took := time.Since(began); len(stopped) == 0 || took < time.Minute || took > time.Minute+LeaseDuration+2*time.Second {
			t.Errorf("taken after %s; the first has stopped: %t", took, len(stopped) > 0)
		}
		writes := 0
		for _, r := range conn.TakeRequests() {
			if r.Verb != fakeapi.VerbList {
				writes++
			}
		}
		if leases := fakeapi.List[*coordinationv1.Lease](api); writes != 4 || len(leases) != 1 {
			t.Errorf("%d writes, %d Leases", writes, len(leases))
		}
	})
}

func TestALeaseIsNotKeptIfTheOthersCannotBeListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakeapi.New()
		leases, conn := startLeases(t.Context(), t, api, "node1")
		conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbList, Code: http.StatusInternalServerError})
		if _, err := leases.Take(t.Context(), LeaseScope{Name: "scope"}, &Volume{}, nil); err == nil {
			t.Error("it was taken")
		}
		wantHolder(t, api, "")
	})
}
