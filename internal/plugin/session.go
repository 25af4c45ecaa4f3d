package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// session is one command's connection to the cluster, and to its user.
type session struct {
	*options
	namespace string
	config    *rest.Config
	core      corev1client.CoreV1Interface
	dynamic   dynamic.Interface
	// cluster reads what the agent reads, as the agent does.
	cluster *cluster.Client

	out      io.Writer
	progress *progress
	stop     context.CancelFunc
}

func (o *options) connect(cmd *cobra.Command) (*session, error) {
	s := &session{options: o, out: cmd.OutOrStdout(), progress: newProgress(cmd.ErrOrStderr())}
	var err error
	s.config, err = o.kubectl.ToRESTConfig()
	if err == nil {
		s.namespace, _, err = o.kubectl.ToRawKubeConfigLoader().Namespace()
	}
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: give --kubeconfig or --context, or set KUBECONFIG")
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	s.config.UserAgent, s.config.QPS = "kubectl-rwx_fsgroup/"+o.version, -1
	s.config.WarningHandlerWithContext = s.progress
	s.core, err = corev1client.NewForConfig(s.config)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", s.config.Host, err)
	}
	s.dynamic, err = dynamic.NewForConfig(s.config)
	if err != nil {
		return nil, err
	}
	s.cluster, err = cluster.NewClient(s.config, o.version)
	return s, err
}

// run adapts a command's work to cobra.
func (o *options) run(work func(ctx context.Context, s *session, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := o.connect(cmd)
		if err != nil {
			return err
		}
		defer s.progress.Clear()
		var ctx context.Context
		ctx, s.stop = context.WithCancel(cmd.Context())
		defer s.stop()
		return work(ctx, s, args)
	}
}

// printf writes to standard output. If nobody reads that any more, the command stops.
func (s *session) printf(format string, args ...any) {
	s.progress.Clear()
	if _, err := fmt.Fprintf(s.out, format, args...); err != nil {
		s.stop()
	}
}

// failed says what could not be done. For a denial by RBAC it returns errNoRight, with the API server's
// words for the user and the missing right. Only those words tell it from a denial by admission, such as
// a quota's, which has the same status code.
func failed(what string, err error) error {
	if errors.Is(err, context.Canceled) {
		return errInterrupted
	}
	if _, refusal, found := strings.Cut(err.Error(), "is forbidden: User "); found {
		return fmt.Errorf("%w to %s: user %s", errNoRight, what, refusal)
	}
	return fmt.Errorf("cannot %s: %w", what, err)
}

var (
	errInterrupted = errors.New("interrupted")
	errNoRight     = errors.New("you lack a right that it takes")
)

// objectName takes NAME, or KIND/NAME as `kubectl get -o name` prints it.
func objectName(arg string, kinds ...string) (string, error) {
	name := arg
	if kind, rest, found := strings.Cut(arg, "/"); found && slices.Contains(kinds, strings.ToLower(kind)) {
		name = rest
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", cli.Usagef("%s is not the name of a %s; a namespace is given with -n", text.Quote(arg), kinds[0])
	}
	return name, nil
}

// in returns the same session for another namespace.
func (s *session) in(namespace string) *session {
	other := *s
	other.namespace = namespace
	return &other
}
