//go:build linux

package gate

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/status"
)

func TestAnAgentThatIsLateIsTakenAtItsLastWord(t *testing.T) {
	notReady := errors.New("not ready")
	for name, c := range map[string]struct {
		soFar    []error
		rejected bool
	}{
		"no answer":         {nil, false},
		"a hold":            {[]error{notReady}, true},
		"one that has gone": {[]error{notReady, nil}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gate := Gate{Log: slog.New(slog.DiscardHandler), Admit: func(_ context.Context, _ status.Container, soFar func(error)) error {
					for _, answer := range c.soFar {
						soFar(answer)
					}
					<-t.Context().Done()
					return notReady
				}}
				volume := &api.Mount{Source: "/var/lib/kubelet/pods/uid/volumes/kubernetes.io~csi/pv/mount"}
				began := time.Now()

				_, _, err := gate.CreateContainer(t.Context(), &api.PodSandbox{Uid: "uid"}, &api.Container{Mounts: []*api.Mount{volume}})

				want := maxCall
				if c.soFar == nil {
					want = maxSilence
				}
				if took := time.Since(began); (err != nil) != c.rejected || took != want {
					t.Errorf("after %s, the error is %v", took, err)
				}
			})
		})
	}
}
