package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
)

// CreateEvent stores an Event.
func (c *Client) CreateEvent(ctx context.Context, event *corev1.Event) error {
	err := c.events.Post().Namespace(event.Namespace).Resource("events").Param("fieldManager", AgentName).
		Timeout(requestTimeout).Body(event).Do(ctx).Error()
	if err != nil {
		return requestError("create", "events", err)
	}
	return nil
}
