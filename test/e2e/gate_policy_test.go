//go:build linux && e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

const releasedKey = "rwx-fsgroup/released"

// clientWithAgentsToken has a token like the one that kubelet gives to that pod. With nil, the token names no pod and no node.
func clientWithAgentsToken(t *testing.T, c *harness.Cluster, agent *corev1.Pod) kubernetes.Interface {
	t.Helper()
	request := &authenticationv1.TokenRequest{}
	if agent != nil {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: agent.Name, UID: agent.UID}
	}
	token, err := c.Client.CoreV1().ServiceAccounts(harness.AgentNamespace).CreateToken(t.Context(), "rwx-fsgroup", request, metav1.CreateOptions{})
	c.Must(err)
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(c.State, "admin.conf"))
	c.Must(err)
	config = rest.AnonymousClientConfig(config)
	config.BearerToken, config.UserAgent, config.QPS = token.Status.Token, policyTestAgent, -1
	client, err := kubernetes.NewForConfig(config)
	c.Must(err)
	return client
}

// appliesWaitingPod creates a pod that never starts. It uses server-side apply, as Flux does.
func appliesWaitingPod(t *testing.T, c *harness.Cluster, node string) *corev1.Pod {
	t.Helper()
	pod := c.Build(harness.PodSpec{Node: node, Edit: harness.NeverStart})
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	pod.Labels, pod.Annotations = map[string]string{"app": "a"}, map[string]string{"note": "a"}
	manifest, err := json.Marshal(pod)
	c.Must(err)
	pod, err = c.Client.CoreV1().Pods(c.Namespace).Patch(t.Context(), pod.Name, types.ApplyPatchType, manifest, metav1.PatchOptions{FieldManager: "tenant"})
	c.Must(err)
	return pod
}

func TestTheAgentMayOnlyAnnotateThePodsOfItsNode(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	own, foreign := appliesWaitingPod(t, c, "node1"), appliesWaitingPod(t, c, "node2")
	agent := clientWithAgentsToken(t, c, c.Node("node1").Agent().Pod())
	pods := agent.CoreV1().Pods(c.Namespace)
	patchStatus := func(client kubernetes.Interface, pod *corev1.Pod, patch string) (*corev1.Pod, error) {
		return client.CoreV1().Pods(pod.Namespace).Patch(t.Context(), pod.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	}
	release := func(uid types.UID, value string) string {
		return fmt.Sprintf(`{"metadata": {"uid": %q, "annotations": {%q: %q}}}`, uid, releasedKey, value)
	}
	wantForbidden := func(what string, err error, cause string) {
		t.Helper()
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want a refusal with %q", what, err, cause)
		}
	}

	t.Log("The agent sets its annotation, and sets it again")
	c.Eventually("the policy to be in force", func() error {
		_, err := patchStatus(agent, foreign, release(foreign.UID, "1"))
		return harness.Unless(apierrors.IsForbidden(err) && strings.Contains(err.Error(), "the node that its token names"), "another node's pod: %v", err)
	})
	for _, value := range []string{"1", strings.Repeat("x", 64)} {
		pod, err := patchStatus(agent, own, release(own.UID, value))
		c.Must(err)
		c.Must(harness.Unless(maps.Equal(pod.Annotations, map[string]string{"note": "a", releasedKey: value}), "the annotations are %v", pod.Annotations))
	}

	t.Log("Every other write is refused")
	for patch, cause := range map[string]string{
		release(own.UID, strings.Repeat("x", 65)):                         "at most 64",
		`{"metadata": {"annotations": {"` + releasedKey + `": null}}}`:    "must set",
		`{"metadata": {"annotations": null}}`:                             "no annotation but",
		`{"metadata": {"annotations": {"note": "b"}}}`:                    "no annotation but",
		`{"metadata": {"annotations": {"note": null}}}`:                   "no annotation but",
		`{"metadata": {"annotations": {"new": ""}}}`:                      "no annotation but",
		`{"metadata": {"labels": {"app": "b"}}}`:                          "no metadata but",
		`{"metadata": {"labels": {"new": ""}}}`:                           "no metadata but",
		`{"metadata": {"labels": null}}`:                                  "no metadata but",
		`{"metadata": {"finalizers": ["example.com/keep"]}}`:              "no metadata but",
		`{"metadata": {"generateName": "other-"}}`:                        "no metadata but",
		`{"status": {"phase": "Failed"}}`:                                 "spec or status",
		`{"status": {"message": "other"}}`:                                "spec or status",
		`{"status": {"conditions": [{"type": "a/b", "status": "True"}]}}`: "spec or status",
	} {
		_, err := patchStatus(agent, own, patch)
		wantForbidden(patch, err, cause)
	}
	_, err := patchStatus(clientWithAgentsToken(t, c, nil), own, release(own.UID, "2"))
	wantForbidden("a token that names no node", err, "the node that its token names")
	apply := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q, "labels": {"app": "a"}}}`, own.Name)
	_, err = pods.Patch(t.Context(), own.Name, types.ApplyPatchType, []byte(apply), metav1.PatchOptions{FieldManager: "agent"}, "status")
	wantForbidden("server-side apply", err, "server-side apply")
	_, err = pods.Patch(t.Context(), own.Name, types.MergePatchType, []byte(release(own.UID, "2")), metav1.PatchOptions{})
	wantForbidden("the pod itself", err, `cannot patch resource "pods"`)
	_, err = pods.UpdateStatus(t.Context(), own, metav1.UpdateOptions{})
	wantForbidden("an update", err, `cannot update resource "pods/status"`)
	if _, err = patchStatus(agent, own, release(foreign.UID, "2")); !apierrors.IsInvalid(err) && !apierrors.IsConflict(err) {
		t.Errorf("an earlier pod of that name: got %v", err)
	}

	t.Log("The API server drops these fields from a write to the status, before the policy sees it")
	for _, patch := range []string{
		`{"spec": {"containers": [{"name": "main", "image": "smuggled"}]}}`,
		`{"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "smuggled", "uid": "1"}]}}`,
		`{"metadata": {"managedFields": [{"manager": "smuggled", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {}}}]}}`,
		`{"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}}`,
	} {
		pod, err := patchStatus(agent, own, patch)
		if apierrors.IsForbidden(err) { // OwnerReferencesPermissionEnforcement may come first.
			continue
		}
		c.Must(err)
		if strings.Contains(pod.String(), "smuggled") || pod.DeletionTimestamp != nil {
			t.Errorf("%s gave %v", patch, pod)
		}
	}

	t.Log("Others write as before")
	_, err = patchStatus(c.Client, foreign, `{"metadata": {"labels": {"app": "b"}}, "status": {"message": "other"}}`)
	c.Must(err)
}
