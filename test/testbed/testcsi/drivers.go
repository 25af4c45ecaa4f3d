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
	servers := map[string]*grpc.Server{}
	for {
		files, err := os.ReadDir(filepath.Join(state, "drivers"))
		if err != nil {
			return err
		}
		for name, server := range servers {
			if !slices.ContainsFunc(files, func(file os.DirEntry) bool { return file.Name() == name }) {
				server.Stop()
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

func startDriver(ctx context.Context, log *slog.Logger, state, node, name string) (*grpc.Server, error) {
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
	server, id := grpc.NewServer(), &identity{name: name, socket: socket}
	registration.RegisterRegistrationServer(server, id)
	csi.RegisterIdentityServer(server, id)
	csi.RegisterNodeServer(server, &nodePlugin{
		log: log.With("driver", name), state: state, node: node,
		mountGroup: strings.Contains(string(options), "mount-group"),
	})
	go func() { log.Info("stopped", "driver", name, "error", server.Serve(listener)) }()
	return server, nil
}

type identity struct {
	csi.UnimplementedIdentityServer
	registration.UnimplementedRegistrationServer
	name, socket string
}

func (i *identity) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: i.name, Endpoint: i.socket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*identity) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (i *identity) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: i.name, VendorVersion: "0"}, nil
}
