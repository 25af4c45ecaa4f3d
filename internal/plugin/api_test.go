package plugin

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

const (
	claimUID   = "0a1b2c3d-0000-4000-8000-000000000000"
	volumeName = "pvc-" + claimUID
	pods       = "/api/v1/namespaces/team/pods"
	records    = "/apis/rwx-fsgroup.github.io/v1alpha1"
)

// api stands in for a cluster, for the faults that the end-to-end tests cannot
// have. It has the claim team/data, and agents on node1 and node2.
type api struct {
	t          *testing.T
	kubeconfig string

	mu sync.Mutex
	// status is the whole volume's record, if it has one, and subPaths are the others.
	status   *record.Status
	subPaths []record.Status
	// unreadable names a record whose status cannot be decoded.
	unreadable string
	pods       []corev1.Pod
	static     bool
	// config is the agents' config file, if it can be read.
	config string
	// forbidden holds the starts of requests, such as "GET /api/v1/nodes".
	forbidden []string
	// helperState is that of each pod that is created, and onCreate is called then.
	helperState corev1.ContainerState
	// guardEnd is how the guard container ends without SELinux.
	guardEnd corev1.ContainerStateTerminated
	// seLinux says that the nodes have it. relabels counts the containers that their runtime would relabel the claim for.
	seLinux  bool
	relabels int
	onCreate func()
	log      string
	onPatch  func(annotations map[string]string)
	// onList is called before records are listed.
	onList func()
	// onExec, if set, answers `nodeagent undo` in place of undoAsAgent.
	onExec func(agent string, command []string) (stdout string)
	// undoStderr is what `nodeagent undo` prints on standard error.
	undoStderr string
	passes     history.Passes
	// excerpt is what `nodeagent history` prints.
	excerpt string
	// oldAgent names the pod of an earlier release.
	oldAgent string
	// noHold is as under Audit.
	noHold bool
	// twin, if set, is the record of the claim team/twin, which has the same storage.
	twin *record.Status

	created []corev1.Pod
	// writes holds the requests that change something, such as "DELETE helper".
	writes []string
}

func newAPI(t *testing.T) *api {
	a := &api{t: t, helperState: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	server := httptest.NewServer(a.handler())
	t.Cleanup(server.Close)
	config := fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: test, clusters: [{name: test, cluster: {server: %q}}],
  contexts: [{name: test, context: {cluster: test, namespace: team}}]}`, server.URL)
	if err := os.WriteFile(a.kubeconfig, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return a
}

func reply[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value)
}

func refuse(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	reply(w, status)
}

func notFound(w http.ResponseWriter, r *http.Request) {
	refuse(w, apierrors.NewNotFound(schema.GroupResource{Resource: "objects"}, filepath.Base(r.URL.Path)))
}

func (a *api) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", notFound)
	a.serveVolumes(mux)
	a.serveRecords(mux)
	a.servePasses(mux)
	a.servePods(mux)
	a.serveAgents(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if slices.ContainsFunc(a.forbidden, func(start string) bool { return strings.HasPrefix(r.Method+" "+r.URL.Path, start) }) {
			refuse(w, apierrors.NewForbidden(schema.GroupResource{Resource: "objects"}, "", fmt.Errorf(`User "ann" cannot %s %s`, r.Method, r.URL.Path)))
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (a *api) serveVolumes(mux *http.ServeMux) {
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	name := func() string { return map[bool]string{true: "share", false: volumeName}[a.static] }
	patched := func(kind string, r *http.Request) {
		var patch metav1.PartialObjectMetadata
		if r.Method == http.MethodPatch && json.NewDecoder(r.Body).Decode(&patch) == nil {
			if a.writes = append(a.writes, "PATCH "+kind); a.onPatch != nil {
				a.onPatch(patch.Annotations)
			}
		}
	}
	mux.HandleFunc("/api/v1/namespaces/team/persistentvolumeclaims/data", func(w http.ResponseWriter, r *http.Request) {
		patched("claim", r)
		reply(w, corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "data", UID: claimUID},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name()},
			Status:     corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, AccessModes: modes},
		})
	})
	mux.HandleFunc("/api/v1/persistentvolumes/{name}", func(w http.ResponseWriter, r *http.Request) {
		patched("volume", r)
		reply(w, corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: name(), Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": "csi.example"}},
			Status:     corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
			Spec: corev1.PersistentVolumeSpec{
				AccessModes: modes, ClaimRef: &corev1.ObjectReference{Namespace: "team", Name: "data", UID: claimUID},
				PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "csi.example", VolumeHandle: "export"}},
			},
		})
	})
}

// stored returns a record as an agent writes it. An older agent's has no label.
func (a *api) stored(claimName string, status record.Status) cluster.RawRecord {
	ref := record.Ref{Claim: &cluster.Claim{Namespace: "team", Name: claimName}, SubPath: status.SubPath}
	object := cluster.RawRecord{
		TypeMeta: metav1.TypeMeta{APIVersion: cluster.RecordResource().GroupVersion().String(), Kind: cluster.RecordKind},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "team", Name: ref.ObjectName(),
			OwnerReferences: []metav1.OwnerReference{{Kind: "PersistentVolumeClaim", Name: claimName, UID: claimUID}},
		},
	}
	if status.Served == nil {
		object.Labels = map[string]string{record.ClaimLabel: claimName}
	}
	if status.SubPath != "" {
		for _, dir := range []string{"", path.Dir(status.SubPath), status.SubPath} {
			hash := sha256.Sum256([]byte(dir))
			object.Labels["rwx-fsgroup/within-"+hex.EncodeToString(hash[:6])] = "true"
		}
	}
	object.Status, _ = json.Marshal(record.Records{status}.Summarized(ref.Claim, time.Now())[0])
	if object.Name == a.unreadable {
		object.Status = json.RawMessage(`{"holds": 1}`)
	}
	return object
}

// allRecords has those of the claim data and, if there are any, that of a claim which needs nothing.
func (a *api) allRecords() (all []cluster.RawRecord) {
	if a.status != nil {
		all = append(all, a.stored("data", *a.status))
	}
	for _, status := range a.subPaths {
		all = append(all, a.stored("data", status))
	}
	if all != nil {
		all = append(all, a.stored("calm", record.Status{Completed: &record.Completed{Group: 100}}))
	}
	return all
}

func (a *api) serveRecords(mux *http.ServeMux) {
	mux.HandleFunc("GET "+records+"/namespaces/team/volumeownerships/data", func(w http.ResponseWriter, r *http.Request) {
		if a.status == nil {
			notFound(w, r)
			return
		}
		reply(w, a.stored("data", *a.status))
	})
	list := func(w http.ResponseWriter, r *http.Request) {
		if a.onList != nil {
			a.onList()
		}
		byLabel, labelErr := labels.Parse(r.FormValue("labelSelector"))
		byField, fieldErr := fields.ParseSelector(r.FormValue("fieldSelector"))
		if err := errors.Join(labelErr, fieldErr); err != nil {
			refuse(w, apierrors.NewBadRequest(err.Error()))
			return
		}
		reply(w, cluster.RawRecordList{
			TypeMeta: metav1.TypeMeta{APIVersion: cluster.RecordResource().GroupVersion().String(), Kind: cluster.RecordKind + "List"},
			Items: slices.DeleteFunc(a.allRecords(), func(item cluster.RawRecord) bool {
				return !byLabel.Matches(labels.Set(item.Labels)) || !byField.Matches(fields.Set{"metadata.name": item.Name})
			}),
		})
	}
	mux.HandleFunc("GET "+records+"/namespaces/team/volumeownerships", list)
	mux.HandleFunc("GET "+records+"/volumeownerships", list)
}

func podList(items []corev1.Pod) corev1.PodList {
	return corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: items}
}

// start does as kubelet and the runtime do: no container is created before the init containers have succeeded.
func (a *api) start(pod *corev1.Pod) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if a.seLinux && container.VolumeMounts != nil && !pod.Spec.Volumes[0].PersistentVolumeClaim.ReadOnly {
			a.relabels++
		}
		state := a.helperState
		if slices.Contains(container.Command, "--fail-under-selinux") && state.Waiting == nil {
			state = corev1.ContainerState{Terminated: new(a.guardEnd)}
			if a.seLinux {
				state.Terminated.ExitCode = cli.ExitUnderSELinux
			}
			if state.Terminated.ExitCode != 0 {
				pod.Status.Phase = corev1.PodFailed
			}
		}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: container.Name, State: state})
		if state.Terminated == nil || state.Terminated.ExitCode != 0 {
			return
		}
	}
}

func (a *api) servePods(mux *http.ServeMux) {
	mux.HandleFunc("GET "+pods, func(w http.ResponseWriter, r *http.Request) {
		selector, _ := labels.Parse(r.FormValue("labelSelector"))
		reply(w, podList(slices.DeleteFunc(slices.Clone(a.pods), func(pod corev1.Pod) bool { return !selector.Matches(labels.Set(pod.Labels)) })))
	})
	for _, workload := range []string{"batch/v1/namespaces/team/jobs/train", "apps/v1/namespaces/team/deployments/web"} {
		mux.HandleFunc("GET /apis/"+workload, func(w http.ResponseWriter, _ *http.Request) {
			reply(w, json.RawMessage(fmt.Sprintf(`{"spec": {"selector": {"matchLabels": {"app": %q}}}}`, path.Base(workload))))
		})
	}
	mux.HandleFunc("GET "+pods+"/{name}", func(w http.ResponseWriter, r *http.Request) {
		all := slices.Concat(a.pods, a.created)
		if i := slices.IndexFunc(all, func(pod corev1.Pod) bool { return pod.Name == r.PathValue("name") }); i >= 0 {
			reply(w, all[i])
			return
		}
		notFound(w, r)
	})
	mux.HandleFunc("POST "+pods, func(w http.ResponseWriter, r *http.Request) {
		var pod corev1.Pod
		body, _ := io.ReadAll(r.Body)
		if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &pod); err != nil {
			a.t.Error(err)
		}
		a.start(&pod)
		if a.created, a.writes = append(a.created, pod), append(a.writes, strings.TrimSpace("CREATE helper "+pod.Spec.NodeName)); a.onCreate != nil {
			a.onCreate()
		}
		reply(w, pod)
	})
	mux.HandleFunc("DELETE "+pods+"/{name}", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("name") == a.created[len(a.created)-1].Name {
			a.writes = append(a.writes, "DELETE helper")
		}
		reply(w, corev1.Pod{})
	})
	mux.HandleFunc("GET "+pods+"/{name}/log", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, a.log) })
}

func (a *api) serveAgents(mux *http.ServeMux) {
	const agents = "/api/v1/namespaces/rwx-fsgroup"
	nodes := []string{"node1", "node2"}
	mux.HandleFunc("GET "+agents+"/configmaps/rwx-fsgroup-plugin", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, corev1.ConfigMap{Data: map[string]string{"image": "registry.example/agent:v1"}})
	})
	mux.HandleFunc("GET "+agents+"/configmaps/rwx-fsgroup", func(w http.ResponseWriter, r *http.Request) {
		if a.config == "" {
			notFound(w, r)
			return
		}
		reply(w, corev1.ConfigMap{Data: map[string]string{"config.yaml": a.config}})
	})
	mux.HandleFunc("GET /api/v1/nodes/{name}", func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(nodes, r.PathValue("name")) {
			notFound(w, r)
			return
		}
		reply(w, corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}})
	})
	mux.HandleFunc("GET "+agents+"/pods", func(w http.ResponseWriter, _ *http.Request) {
		var all []corev1.Pod
		for _, node := range nodes {
			all = append(all, corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: "rwx-fsgroup", Name: "agent-" + node}, Spec: corev1.PodSpec{NodeName: node},
				Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: agentContainer, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}},
			})
		}
		reply(w, podList(all))
	})
	mux.HandleFunc("GET "+agents+"/pods/{name}/exec", func(w http.ResponseWriter, r *http.Request) {
		const stdout, stderr, status = 1, 2, 3
		channels := []wsstream.ChannelType{wsstream.IgnoreChannel, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.WriteChannel}
		conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{"v5.channel.k8s.io": {Binary: true, Channels: channels}})
		_, streams, err := conn.Open(w, r)
		if err != nil {
			a.t.Error(err)
			return
		}
		defer func() { _ = conn.Close() }()
		command := r.URL.Query()["command"][1:]
		agent := r.PathValue("name")
		isProbe := slices.Contains(command, "none")
		if command[0] != "status" && !isProbe {
			a.writes = append(a.writes, agent+": "+strings.Join(command, " "))
		}
		exitStatus := cli.ExitFailed // As while another node's passes are left.
		if command[0] == "undo" {
			_, _ = io.WriteString(streams[stderr], a.undoStderr)
		}
		switch {
		case command[0] == "status":
			_, _ = fmt.Fprintf(streams[stdout], `{"scopes": [{"namespace": "team", "pod": %q, "claim": "data", "state": "NoGroup"}]}`, a.created[len(a.created)-1].Name)
		case command[0] == "history" && agent == a.oldAgent:
			exitStatus = cli.ExitWrongCall
			_, _ = io.WriteString(streams[stderr], `nodeagent: unknown command "history" for "nodeagent"`+"\n")
		case isProbe:
			_, _ = io.WriteString(streams[stdout], `{"size": 0, "error": "no journal"}`)
		case command[0] == "history":
			_, _ = io.WriteString(streams[stdout], a.excerpt)
		case a.onExec != nil:
			_, _ = io.WriteString(streams[stdout], a.onExec(agent, command))
		default:
			_, _ = io.WriteString(streams[stdout], a.undoAsAgent(agent, command))
		}
		_, _ = fmt.Fprintf(streams[status], `{"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": [{"reason": "ExitCode", "message": "%d"}]}}`, exitStatus)
	})
}

// outcome is how a command line ended.
type outcome struct {
	t      *testing.T
	status int
	// printed is standard output and standard error, and writes is as in api.
	printed string
	writes  []string
}

func (a *api) run(args ...string) outcome {
	return a.runWith(a.t.Context(), strings.NewReader(""), args...)
}

func (a *api) runWith(ctx context.Context, stdin io.Reader, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	root := NewCommand("test")
	root.SetArgs(append([]string{"--kubeconfig", a.kubeconfig}, args...))
	root.SetIn(stdin)
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	o := outcome{t: a.t, status: cli.Execute(ctx, root)}
	a.mu.Lock()
	defer a.mu.Unlock()
	o.printed, o.writes, a.writes = stdout.String()+stderr.String(), a.writes, nil
	return o
}

func (o outcome) want(status int, phrases ...string) outcome {
	o.t.Helper()
	lacking := slices.DeleteFunc(phrases, func(phrase string) bool { return strings.Contains(o.printed, phrase) })
	if o.status != status || len(lacking) > 0 || strings.ContainsAny(o.printed, "\x1b\u202e") {
		o.t.Errorf("want the status %d, plain text and %q; got %d and:\n%s", status, lacking, o.status, o.printed)
	}
	return o
}

func (o outcome) wantWrites(writes ...string) {
	o.t.Helper()
	if !slices.Equal(o.writes, writes) {
		o.t.Errorf("want the requests %q, got %q and:\n%s", writes, o.writes, o.printed)
	}
}
