package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/agent"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/gate"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/status"
)

type runFlags struct {
	node, namespace              string
	podsDir, stateDir            string
	configFile, kubeconfig       string
	listen, nriSocket, levelName string
	logFormat                    cli.Format
}

func newRunCommand() *cobra.Command {
	f := runFlags{logFormat: cli.Text}
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Fix the shared volumes of one node's pods",
		Long: `Watch the mounts under kubelet's pods directory, and give each ReadWriteMany
volume the fsGroup of its pod. This is what the DaemonSet runs.`,
		Example: `  nodeagent run --config /etc/rwx-fsgroup/config.yaml
  sudo nodeagent run --node-name node1 --kubeconfig admin.conf --pods-dir /var/lib/k0s/kubelet/pods`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return run(cmd.Context(), f, cmd.ErrOrStderr()) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.node, "node-name", "", "this node's `name` in the API (default $NODE_NAME)")
	flags.StringVar(&f.namespace, "namespace", "", "`namespace` of the agent's Leases (default $POD_NAMESPACE, or rwx-fsgroup)")
	flags.StringVar(&f.podsDir, "pods-dir", "/var/lib/kubelet/pods", "kubelet's pods `directory`")
	flags.StringVar(&f.stateDir, "state-dir", control.DefaultStateDir, "`directory` for the undo journals, the agent's socket and what it remembers across restarts")
	flags.StringVar(&f.configFile, "config", "", "config `file`, reloaded when it changes (default none: the default settings)")
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: the pod's service account)")
	flags.StringVar(&f.listen, "listen", ":8080", "`address` for /metrics, /healthz and /readyz")
	flags.StringVar(&f.nriSocket, "nri-socket", "", "the runtime's NRI `socket`; turns on the gate, which holds a container until its volumes are ready")
	flags.StringVar(&f.levelName, "log-level", "info", "`level` of the log: debug, info, warn or error")
	cli.AddFormatFlag(cmd, &f.logFormat, "log-format", "", "format of the log", cli.Text, cli.JSON)
	cli.CompleteFlag(cmd, "log-level", "debug", "info", "warn", "error")
	return cmd
}

func run(ctx context.Context, f runFlags, stderr io.Writer) error {
	cfg, err := f.agentConfig(ctx, stderr)
	if err != nil {
		return err
	}
	limitHeap(cfg.Log)
	limitProcessors()
	go returnMemory(ctx)
	public, err := new(net.ListenConfig).Listen(ctx, "tcp", f.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer func() { _ = public.Close() }()
	// Pods need their volumes more than an admin needs the socket.
	private, err := control.Listen(ctx, f.stateDir)
	if err != nil {
		cfg.Log.Warn("Cannot make the control socket, so status and undo will not work until the state directory is repaired and the agent restarted",
			"stateDir", f.stateDir, "error", namingSELinux(err, explain.OwnContext()))
	} else {
		defer func() { _ = private.Close() }()
	}

	cfg.Log.Info("Starting", "version", buildVersion(), "node", cfg.Node, "podsDir", f.podsDir, "listen", public.Addr().String())
	cfg.Journals, err = journal.OpenStore(filepath.Join(f.stateDir, "journals"), cfg.InitialSettings.JournalMaxSize)
	if err != nil {
		return fmt.Errorf("--state-dir: %w", namingSELinux(err, explain.OwnContext()))
	}
	a := agent.New(ctx, cfg)
	go serve(ctx, public, cfg.Metrics.Handler(a.Healthy, a.Ready), cfg.Log)
	if private != nil {
		go serve(ctx, private, control.Handler(a.Status, a.Undo), cfg.Log)
	}
	if f.nriSocket != "" {
		go (&gate.Gate{Socket: f.nriSocket, Admit: a.Admit, Connected: a.GateConnected, Log: cfg.Log}).Run(ctx)
	}
	a.Run(ctx)
	cfg.Log.Info("Stopped")
	return nil
}

// namingSELinux adds the likely cause to a denial of the state directory: the agent is root, and owns it.
func namingSELinux(err error, own explain.Context) error {
	if own == "" || !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return fmt.Errorf("%w: SELinux may deny it to %s; the agent needs a type that may use the node's files, such as spc_t, "+
		"in its securityContext.seLinuxOptions (with Helm, the value seLinuxOptions.type)", err, own)
}

func (f runFlags) agentConfig(ctx context.Context, stderr io.Writer) (agent.Config, error) {
	log, err := f.logger(stderr)
	if err != nil {
		return agent.Config{}, err
	}
	klog.SetSlogLogger(log)
	cfg := agent.Config{
		Node:            cmp.Or(f.node, os.Getenv("NODE_NAME")),
		Namespace:       cmp.Or(f.namespace, os.Getenv("POD_NAMESPACE"), cluster.AgentName),
		StateDir:        f.stateDir,
		InitialSettings: config.Default(),
		Storage:         executor.Mounted,
		HasGate:         f.nriSocket != "",
		Metrics:         status.NewMetrics(buildVersion()),
		Incapable:       agent.CheckCapabilities(),
		Log:             log,
	}
	if cfg.Node == "" {
		return agent.Config{}, cli.Usagef("give --node-name, or set NODE_NAME")
	}
	cfg.Kubelet = &inventory.PodsDir{Path: f.podsDir, Node: cfg.Node, Log: log}
	if f.configFile != "" {
		cfg.InitialSettings, err = config.Load(f.configFile)
		if err != nil {
			return agent.Config{}, fmt.Errorf("--config: %w", err)
		}
		cfg.Reloads = config.Watch(ctx, f.configFile, cfg.InitialSettings, log)
	}
	connection, err := agentConnection(f.kubeconfig)
	if err == nil {
		cfg.Client, err = cluster.NewClient(connection, buildVersion())
	}
	return cfg, err
}

func (f runFlags) logger(stderr io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(f.levelName)) != nil {
		return nil, cli.Usagef("--log-level %q: must be debug, info, warn or error", f.levelName)
	}
	options := &slog.HandlerOptions{Level: level}
	if f.logFormat == cli.JSON {
		return slog.New(slog.NewJSONHandler(stderr, options)), nil
	}
	return slog.New(slog.NewTextHandler(stderr, options)), nil
}

// serve answers requests until the listener is closed. Their contexts end with ctx.
func serve(ctx context.Context, listener net.Listener, handler http.Handler, log *slog.Logger) {
	server := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       5 * time.Minute,
		MaxHeaderBytes:    16 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	if err := server.Serve(listener); !errors.Is(err, net.ErrClosed) {
		log.Error("No longer serving", "address", listener.Addr().String(), "error", err)
	}
}
