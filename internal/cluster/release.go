package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ReleasedAnnotation on a pod has the time at which the gate last released it. It is the only
// thing that the manifest's admission policy lets an agent write there.
const ReleasedAnnotation = AnnotationPrefix + "released"

// Release has kubelet try a pod's containers again now, as it does after any change of an annotation.
func (c *Client) Release(ctx context.Context, pod *Pod, now time.Time) error {
	meta := metav1.ObjectMeta{UID: pod.UID, Annotations: map[string]string{ReleasedAnnotation: now.UTC().Format(time.RFC3339Nano)}}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: meta})
	if err != nil {
		return fmt.Errorf("encoding a patch: %w", err)
	}
	err = c.Core.Patch(types.MergePatchType).Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("status").
		Param("fieldManager", AgentName).Timeout(requestTimeout).Body(patch).Do(ctx).Error()
	if err != nil && !apierrors.IsNotFound(err) {
		return requestError("patch", "pods/status", err)
	}
	return nil
}
