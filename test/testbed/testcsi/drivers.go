package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const registryDir = "/var/lib/kubelet/plugins_registry"

// serveDrivers keeps one driver registered for each file in state/drivers. A
// file that says "mount-group" gives its driver VOLUME_MOUNT_GROUP.
func serveDrivers(ctx context.Context, log *slog.Logger, state, node string) error {
	if err := os.MkdirAll(registryDir, 0o750); err != nil {
		return err
	}
	servers := map[string]*driver{}
	for {
		files, err := os.ReadDir(filepath.Join(state, "drivers"))
		if err != nil {
			return err
		}
		for name, server := range servers {
			wanted := slices.ContainsFunc(files, func(file os.DirEntry) bool { return file.Name() == name })
			if !wanted || server.refused.Load() {
				server.grpc.Stop()
				delete(servers, name)
			}
		}
		for _, file := range files {
			if servers[file.Name()] != nil {
				continue
			}
			if servers[file.Name()], err = startDriver(ctx, log, state, node, file.Name()); err != nil {
				return fmt.Errorf("starting %s: %w", file.Name(), err)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(300 * time.Millisecond):
		}
	}
}

func startDriver(ctx context.Context, log *slog.Logger, state, node, name string) (*driver, error) {
	options, err := os.ReadFile(filepath.Join(state, "drivers", name))
	if err != nil {
		return nil, err
	}
	// One socket serves both registration and CSI, so no registrar is needed.
	socket := filepath.Join(registryDir, name+".sock")
	_ = os.Remove(socket) // A predecessor's.
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer()
	d := &driver{grpc: server, log: log.With("driver", name), name: name, socket: socket}
	registration.RegisterRegistrationServer(server, d)
	csi.RegisterIdentityServer(server, d)
	csi.RegisterNodeServer(server, &nodePlugin{
		log: d.log, state: state, node: node,
		mountGroup: strings.Contains(string(options), "mount-group"),
	})
	go func() { d.log.Info("stopped", "error", server.Serve(listener)) }()
	return d, nil
}

type driver struct {
	csi.UnimplementedIdentityServer
	registration.UnimplementedRegistrationServer
	grpc         *grpc.Server
	log          *slog.Logger
	name, socket string
	// refused says that kubelet could not register the driver, as when it starts while the API
	// server is down. It tries again only for a new socket, which is why a real registrar exits.
	refused atomic.Bool
}

func (d *driver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: d.name, Endpoint: d.socket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (d *driver) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	if !status.GetPluginRegistered() {
		d.log.Error("not registered", "error", status.GetError())
		d.refused.Store(true)
	}
	return &registration.RegistrationStatusResponse{}, nil
}

func (d *driver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: d.name, VendorVersion: "0"}, nil
}
