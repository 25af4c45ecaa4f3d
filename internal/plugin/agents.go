package plugin

import (
	"bufio"
	"context"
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

// complaintError is what nodeagent has printed in place of a result.
type complaintError string

func (e complaintError) Error() string { return string(e) }

// exec runs nodeagent in an agent's pod, and shows its progress. Its exit status
// counts only if read fails to make sense of its output.
func (s *session) exec(ctx context.Context, agent agentPod, args []string, read func(io.Reader) error) error {
	executor, err := s.newExecutor(agent, args)
	if err != nil {
		return err
	}
	stdout, toStdout := io.Pipe()
	stderr, toStderr := io.Pipe()
	var readErr error
	var complaint []string
	var readers sync.WaitGroup
	readers.Go(func() {
		readErr = read(stdout)
		_, _ = io.Copy(io.Discard, stdout)
	})
	readers.Go(func() {
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			if line := lines.Text(); complaint != nil || strings.HasPrefix(line, "nodeagent: ") {
				complaint = append(complaint, line)
			} else {
				s.progress.show(line)
			}
		}
		_, _ = io.Copy(io.Discard, stderr)
	})
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: toStdout, Stderr: toStderr})
	_, _ = toStdout.Close(), toStderr.Close()
	readers.Wait()

	what := "run nodeagent in pod " + agent.namespace + "/" + agent.name
	switch _, exited := errors.AsType[exec.CodeExitError](err); {
	case err != nil && !exited:
		return failed(what, err)
	case readErr != nil && complaint != nil:
		return complaintError(strings.Join(complaint, "\n"))
	case readErr != nil:
		return failed(what, errors.Join(err, readErr))
	}
	return nil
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
