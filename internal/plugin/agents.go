package plugin

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

const agentContainer = "nodeagent"

type agentPod struct{ namespace, name string }

// agents returns the running agents, by node.
func (s *session) agents(ctx context.Context) (map[string]agentPod, error) {
	pods, err := s.core.Pods(s.agentNamespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=" + cluster.AgentName})
	if err != nil {
		return nil, failed("find the agents", err)
	}
	if len(pods.Items) == 0 {
		return nil, fmt.Errorf("there is no agent in the namespace %s: give --agent-namespace", s.agentNamespace)
	}
	agents := map[string]agentPod{}
	for i := range pods.Items {
		if pod := &pods.Items[i]; pod.DeletionTimestamp == nil && containerStatus(pod, agentContainer).State.Running != nil {
			agents[pod.Spec.NodeName] = agentPod{pod.Namespace, pod.Name}
		}
	}
	return agents, nil
}

// agentError is a run of nodeagent that has ended without a result.
type agentError struct {
	exitStatus int
	stderr     string
}

func (e agentError) Error() string { return e.stderr }

// exec runs nodeagent in an agent's pod, shows its progress, and gives its standard output to read.
// If read succeeds, the exit status is ignored: the JSON then says what has failed.
func (s *session) exec(ctx context.Context, agent agentPod, args []string, read func(io.Reader) error) error {
	executor, err := s.newExecutor(agent, args)
	if err != nil {
		return err
	}
	stdout, toStdout := io.Pipe()
	stderr, toStderr := io.Pipe()
	var readErr error
	var errorText string
	var readers sync.WaitGroup
	readers.Go(func() {
		readErr = read(stdout)
		_, _ = io.Copy(io.Discard, stdout)
	})
	readers.Go(func() {
		errorText = s.relayProgress(stderr)
		_, _ = io.Copy(io.Discard, stderr)
	})
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: toStdout, Stderr: toStderr})
	_, _ = toStdout.Close(), toStderr.Close()
	readers.Wait()

	what := "run nodeagent in pod " + agent.namespace + "/" + agent.name
	exit, exited := errors.AsType[exec.CodeExitError](err)
	switch {
	case err != nil && !exited:
		return failed(what, err)
	case readErr == nil:
		return nil
	case errorText != "":
		return agentError{exit.Code, errorText}
	default:
		return failed(what, errors.Join(err, readErr))
	}
}

// decodeInto returns a read for exec that takes one JSON value.
func decodeInto[T any](result *T) func(io.Reader) error {
	return func(out io.Reader) error { return json.NewDecoder(out).Decode(result) }
}

// relayProgress shows the progress on nodeagent's standard error, and returns the other lines as they are.
func (s *session) relayProgress(stderr io.Reader) string {
	var others []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if line, ok := cli.ParseProgress(lines.Bytes()); ok {
			s.progress.show(line)
		} else {
			others = append(others, lines.Text())
		}
	}
	return strings.Join(others, "\n")
}

// newExecutor tries WebSockets and then SPDY, as kubectl exec does.
func (s *session) newExecutor(agent agentPod, args []string) (remotecommand.Executor, error) {
	options := &corev1.PodExecOptions{Container: agentContainer, Command: append([]string{agentProgram}, args...), Stdout: true, Stderr: true}
	url := s.core.RESTClient().Post().Namespace(agent.namespace).Resource("pods").Name(agent.name).SubResource("exec").
		VersionedParams(options, scheme.ParameterCodec).URL()
	webSocket, err := remotecommand.NewWebSocketExecutor(s.config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(s.config, http.MethodPost, url)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(webSocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}
