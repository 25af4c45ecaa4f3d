package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func startLeases(ctx context.Context, t *testing.T, api *fakeapi.Server, node string) (*Leases, *fakeapi.Conn) {
	client, conn := connect(t, api)
	leases := StartLeases(ctx, LeasesConfig{Client: client, Namespace: "agent", Node: node, Log: slog.New(slog.DiscardHandler), Failed: func() {}})
	synctest.Wait()
	return leases, conn
}

func mustTake(t *testing.T, leases *Leases, last *HeldError) *Lease {
	t.Helper()
	lease, err := leases.Take(t.Context(), LeaseScope{Name: "scope"}, &Volume{}, last)
	if err != nil {
		t.Fatal(err)
	}
	return lease
}

// holdFor holds a Lease for work that takes that long, and makes progress until it hangs.
func holdFor(ctx context.Context, lease *Lease, duration, hangsAfter time.Duration) error {
	began := time.Now()
	progress := func() int64 { return int64(min(time.Since(began), hangsAfter)) }
	return lease.Hold(ctx, progress, func() {}, func(ctx context.Context) error {
		select {
		case <-time.After(duration):
		case <-ctx.Done():
		}
		return ctx.Err()
	})
}

func wantHolder(t *testing.T, api *fakeapi.Server, want string) {
	t.Helper()
	synctest.Wait()
	var got string
	if lease := fakeapi.Get[*coordinationv1.Lease](api, "agent", "scope"); lease != nil {
		got = holder(lease)
	}
	if got != want {
		t.Errorf("the Lease is held by %q, want %q", got, want)
	}
}

func TestWorkOutlivesALostReplyToARenewal(t *testing.T) {
	for name, fault := range map[string]fakeapi.Fault{"broken": {LoseReply: true}, "silent": {Delay: time.Hour}} {
		// The shorter work ends before another renewal, so that the release meets the conflict.
		for _, duration := range []time.Duration{renewAfter + time.Second/2, time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				api := fakeapi.New()
				ctx, stopTidying := context.WithCancel(t.Context())
				leases, conn := startLeases(ctx, t, api, "node1")
				stopTidying() // As at the agent's exit.
				fault.Verb, fault.Times = fakeapi.VerbUpdate, 1
				conn.Inject(fault)
				t.Log(name, duration)

				if err := holdFor(t.Context(), mustTake(t, leases, nil), duration, time.Hour); err != nil {
					t.Error(err)
				}
				wantHolder(t, api, "")
			})
		}
	}
}

func TestALeaseThatWasTakenOverIsLeftToItsHolder(t *testing.T) {
	for _, successor := range []string{"node2", "node1"} {
		synctest.Test(t, func(t *testing.T) {
			api := fakeapi.New()
			first, _ := startLeases(t.Context(), t, api, "node1")
			second, _ := startLeases(t.Context(), t, api, successor)
			lease := mustTake(t, first, nil)
			time.Sleep(time.Second)
			if _, err := second.Take(t.Context(), LeaseScope{Name: "scope"}, &Volume{}, nil); err != nil {
				// As if the first node had been frozen for the Lease's duration.
				held, _ := errors.AsType[*HeldError](err)
				held.since = held.since.Add(-2 * LeaseDuration)
				mustTake(t, second, held)
			}
			began := time.Now()

			err := holdFor(t.Context(), lease, time.Minute, time.Hour)

			if !errors.Is(err, ErrLeaseLost) || !strings.Contains(err.Error(), successor) || time.Since(began) > renewAfter {
				t.Errorf("after %s: %v", time.Since(began), err)
			}
			wantHolder(t, api, successor)
		})
	}
}

func TestWorkStopsBeforeAnotherNodeTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakeapi.New()
		first, conn := startLeases(t.Context(), t, api, "node1")
		second, _ := startLeases(t.Context(), t, api, "node2")
		lease, stopped := mustTake(t, first, nil), make(chan error, 1)
		go func() { stopped <- holdFor(t.Context(), lease, time.Hour, time.Hour) }()
		time.AfterFunc(time.Minute, func() { conn.SetUnreachable(true) })

		began := time.Now()
		for held := new(HeldError); held != nil && time.Since(began) < time.Hour; time.Sleep(time.Second / 4) {
			_, err := second.Take(t.Context(), LeaseScope{Name: "scope"}, &Volume{}, held)
			held, _ = errors.AsType[*HeldError](err)
		}

		if len(stopped) == 0 || !errors.Is(<-stopped, ErrLeaseLost) || time.Since(began) < time.Minute {
			t.Errorf("the first node had not lost the Lease after %s", time.Since(began))
		}
		wantHolder(t, api, "node2")
	})
}

func TestALeaseThatCouldNotBeReleasedIsDeletedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakeapi.New()
		leases, conn := startLeases(t.Context(), t, api, "node1")
		lease := mustTake(t, leases, nil)
		conn.SetUnreachable(true)
		if err := holdFor(t.Context(), lease, time.Second, time.Hour); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		wantHolder(t, api, "node1")
		if requests := len(conn.TakeRequests()); requests > 70 {
			t.Errorf("%d requests in an hour", requests)
		}

		conn.SetUnreachable(false)
		time.Sleep(2 * time.Minute)
		wantHolder(t, api, "")
	})
}

func TestALostLeaseNamesItsLatestObstacle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leases, conn := startLeases(t.Context(), t, fakeapi.New(), "node1")
		lease := mustTake(t, leases, nil)
		conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbUpdate, Code: http.StatusInternalServerError, Times: 1})

		err := holdFor(t.Context(), lease, time.Hour, 8*time.Second)

		if !errors.Is(err, ErrLeaseLost) || !strings.HasSuffix(err.Error(), "the storage did not answer") {
			t.Error(err)
		}
	})
}
