//go:build linux

// Package gate is an NRI plugin that rejects a container until its volumes
// are ready. Kubelet tries again, and counts no restart.
//
// It cannot simply wait: the runtime holds one lock for the whole node during a
// call, and drops a plugin that takes 2 s. Whatever goes wrong, pods start.
package gate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/status"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

const (
	// maxWait is how long a container waits for its volume before it is rejected. With the call's own time on a busy node, that is 150 ms.
	maxWait = 130 * time.Millisecond
	// maxCall is how long Admit may take to return. After that, the last answer that it gave to soFar is used.
	maxCall = 220 * time.Millisecond
	// maxSilence is how long an agent that gets no CPU may take for its first answer, before the container is let through. The runtime allows 2 s.
	maxSilence = time.Second

	registrationTimeout = 10 * time.Second
	reconnectDelay      = 500 * time.Millisecond
)

// Gate connects a runtime to the agent.
type Gate struct {
	Socket string
	// Admit returns an error if a container must not start yet. See [status.Gate.Admit].
	Admit func(ctx context.Context, container status.Container, soFar func(error)) error
	// Connected is called when a connection begins, and when it ends.
	Connected func(bool)
	Log       *slog.Logger
}

// Run serves the runtime until ctx ends, and connects again whenever it must.
func (g *Gate) Run(ctx context.Context) {
	var lastLogged string
	// There is no back-off, since containers start unchecked for as long as the gate is not connected.
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := g.serve(ctx); ctx.Err() == nil && err.Error() != lastLogged {
			g.Log.Warn("The gate is open until it can connect to the runtime", "socket", g.Socket, "error", err)
			lastLogged = err.Error()
		}
	}, reconnectDelay)
}

// serve makes one connection, and returns why it ended.
func (g *Gate) serve(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", g.Socket)
	if err != nil {
		return fmt.Errorf("--nri-socket: %w", err)
	}
	defer func() { _ = conn.Close() }()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	plugin, err := stub.New(g, stub.WithPluginName("rwx-fsgroup"), stub.WithPluginIdx("10"), stub.WithConnection(conn),
		stub.WithLogger(nriLogger{g.Log}), stub.WithOnClose(func() { end(errors.New("the runtime closed the connection")) }))
	if err != nil {
		return fmt.Errorf("setting up the plugin: %w", err)
	}

	// Start has no time limit of its own, and never returns if the runtime dies midway.
	started := make(chan error, 1)
	go func() { started <- plugin.Start(ctx) }()
	select {
	case err = <-started:
	case <-time.After(registrationTimeout):
		err = context.DeadlineExceeded
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("registering with the runtime: %w", err)
	}

	g.Log.Info("The gate is connected", "socket", g.Socket)
	g.Connected(true)
	defer g.Connected(false)
	<-ctx.Done()
	return context.Cause(ctx)
}

// CreateContainer is the one call that the gate subscribes to. It adjusts nothing.
func (g *Gate) CreateContainer(ctx context.Context, pod *api.PodSandbox, container *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	var places []kubeletdir.Place
	for _, mount := range container.GetMounts() {
		readOnly := slices.Contains(mount.GetOptions(), "ro") || slices.Contains(mount.GetOptions(), "rro")
		if place, ok := kubeletdir.ParseHostPath(mount.GetSource(), pod.GetUid()); ok && !readOnly {
			places = append(places, place)
		}
	}
	if places == nil {
		return nil, nil, nil
	}

	asked := status.Container{Name: container.GetName(), Places: places}
	if user := container.GetUser(); user != nil { // containerd tells from 2.3 on.
		asked.User = &cluster.ContainerUser{UID: user.GetUid(), GID: user.GetGid(), Groups: user.GetAdditionalGids()}
	}
	if err := g.ask(ctx, pod, asked); err != nil {
		// The runtime takes a context's error for a broken plugin, so this is text alone.
		return nil, nil, errors.New("rwx-fsgroup: " + err.Error())
	}
	return nil, nil, nil
}

// ask calls Admit, and returns in time for the runtime even if Admit does not, as on a node that is short of CPU.
// It then returns Admit's last answer so far, or nil if there is none after maxSilence.
func (g *Gate) ask(ctx context.Context, pod *api.PodSandbox, container status.Container) error {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	var latest atomic.Pointer[error]
	answered, returned := make(chan struct{}), make(chan struct{})
	note := func(err error) {
		if previous := latest.Swap(&err); previous == nil {
			close(answered)
		}
	}
	go func() {
		defer close(returned)
		note(g.Admit(ctx, container, note))
	}()
	select {
	case <-returned:
	case <-time.After(maxCall):
	}
	select {
	case <-answered:
	case <-time.After(maxSilence - maxCall):
	}
	if answer := latest.Load(); answer != nil {
		return *answer
	}
	g.Log.Warn("A container was let through, since the agent did not answer in time", "namespace", pod.GetNamespace(), "pod", pod.GetName())
	return nil
}
