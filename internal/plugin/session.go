package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// session is one command's connection to the cluster, and to its user.
type session struct {
	*options
	namespace string
	config    *rest.Config
	core      corev1client.CoreV1Interface
	// cluster reads what the agent reads, as the agent does.
	cluster *cluster.Client

	out      io.Writer
	progress *progress
	stop     context.CancelFunc
}

func (o *options) connect(cmd *cobra.Command) (*session, error) {
	s := &session{options: o, out: cmd.OutOrStdout(), progress: newProgress(cmd.ErrOrStderr())}
	loader := o.kubectl.ToRawKubeConfigLoader()
	var err error
	if s.config, err = o.kubectl.ToRESTConfig(); err == nil {
		s.namespace, _, err = loader.Namespace()
	}
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: give --kubeconfig or --context, or set KUBECONFIG")
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	s.config.UserAgent, s.config.QPS = "kubectl-rwx_fsgroup/"+o.version, -1
	s.config.WarningHandlerWithContext = s.progress
	if s.core, err = corev1client.NewForConfig(s.config); err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", s.config.Host, err)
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

// failed says what could not be done. The API server's own words name a missing right, and its user.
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

func claimName(arg string) (string, error) {
	return objectName(arg, "claim", "pvc", "persistentvolumeclaim", "persistentvolumeclaims", "vown", "volumeownership", "volumeownerships", "volumeownership.rwx-fsgroup.github.io")
}

func (s *session) pod(ctx context.Context, arg string) (*corev1.Pod, error) {
	name, err := objectName(arg, "pod", "pods", "po")
	if err != nil {
		return nil, err
	}
	pod, err := s.core.Pods(s.namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, failed("read pod "+s.namespace+"/"+name, err)
	}
	return pod, nil
}

// claim is a bound claim and its volume.
type claim struct {
	*cluster.Claim
	volume *cluster.Volume
	// assumed says that the user may not read the volume, which is guessed from the claim.
	assumed bool
}

func (c claim) String() string { return "claim " + c.Namespace + "/" + c.Name }

func (s *session) claim(ctx context.Context, arg string) (claim, error) {
	name, err := claimName(arg)
	if err != nil {
		return claim{}, err
	}
	pvc, err := s.core.PersistentVolumeClaims(s.namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return claim{}, failed("read claim "+s.namespace+"/"+name, err)
	}
	c := claim{Claim: cluster.NewClaim(pvc)}
	if pvc.Status.Phase != corev1.ClaimBound {
		return c, fmt.Errorf("%s has no volume: it is %s", c, pvc.Status.Phase)
	}
	switch pv, err := s.core.PersistentVolumes().Get(ctx, c.Volume, metav1.GetOptions{}); {
	case apierrors.IsForbidden(err):
		c.volume, c.assumed = cluster.AssumeVolume(pvc), true
	case err != nil:
		return c, failed("read PersistentVolume "+c.Volume, err)
	default:
		c.volume = cluster.NewVolume(pv)
	}
	return c, nil
}

// records returns those of a subPath, of the scopes around it and of those inside it. Their text may be anything.
func (s *session) records(ctx context.Context, c claim, subPath string) (record.Records, error) {
	records, err := record.List(ctx, s.cluster, record.RefOf(c.Claim, subPath))
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		err = refusal // Without the advice for an agent that lacks a right.
	}
	if err != nil {
		return nil, failed("read the VolumeOwnerships of "+c.String(), err)
	}
	return records.Migrated(), nil
}

// in returns the same session for another namespace.
func (s *session) in(namespace string) *session {
	other := *s
	other.namespace = namespace
	return &other
}

// user is a running pod that mounts a claim writable.
type user struct {
	*cluster.Pod
	object *corev1.Pod
}

// scopes returns the subPaths that the agent fixes for the pod, with the empty one for the whole volume.
func (u user) scopes(claim string) (subPaths []string, allKnown bool) {
	scopes := policy.SubPathScopes(u.Pod, claim)
	if len(scopes) == 0 {
		return []string{""}, true
	}
	allKnown = true
	for _, mount := range claimMountsOf(u.object, containersOf(u.object)) {
		isScope := func(m cluster.ClaimMount) bool { return m.Container == mount.Container && m.Index == mount.Index }
		if !slices.ContainsFunc(scopes, isScope) {
			continue
		}
		if subPath, err := mount.expandedSubPath(); err == nil {
			subPaths = append(subPaths, subPath)
		} else {
			allKnown = false
		}
	}
	return subPaths, allKnown
}

func (s *session) users(ctx context.Context, c claim) (users []user, err error) {
	pods, err := s.core.Pods(c.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running"})
	if err != nil {
		return nil, failed("list the pods in "+c.Namespace, err)
	}
	for i := range pods.Items {
		if pod := cluster.NewPod(&pods.Items[i]); !pod.Ended && !pod.Helper && len(pod.WritableMounts(c.Name)) > 0 {
			users = append(users, user{pod, &pods.Items[i]})
		}
	}
	return users, nil
}

// hasScope reports whether a pod mounts a claim with that subPath as its scope.
func hasScope(pod *cluster.Pod, claim, subPath string) bool {
	mounts := func(subPath string) bool {
		return slices.ContainsFunc(pod.WritableMounts(claim), func(m cluster.ClaimMount) bool { return m.SubPath == subPath })
	}
	return mounts(subPath) && (subPath == "" || !mounts(""))
}
