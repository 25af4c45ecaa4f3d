package cluster

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
)

const (
	requestTimeout = 30 * time.Second
	// pageSize bounds how many whole objects are in memory: a page is visited while the next is read.
	pageSize = 250
)

// Query selects objects of one resource.
type Query struct {
	// Client is that of the resource's API group. Its scheme must know the kind and the kind's list.
	Client   *rest.RESTClient
	Resource string
	// Each of these may be empty, and then selects all.
	Namespace, FieldSelector, LabelSelector string
}

// byName selects one object. A list stands in for a get, so that the agent needs only the rights to list and watch.
func byName(client *rest.RESTClient, resource, namespace, name string) Query {
	selector := fields.OneTermEqualSelector("metadata.name", name)
	return Query{Client: client, Resource: resource, Namespace: namespace, FieldSelector: selector.String()}
}

func (c *Client) podsOfNode(node string) Query {
	selector := fields.OneTermEqualSelector("spec.nodeName", node)
	return Query{Client: c.Core, Resource: "pods", FieldSelector: selector.String()}
}

func (q Query) request(options metav1.ListOptions) *rest.Request {
	options.FieldSelector, options.LabelSelector = q.FieldSelector, q.LabelSelector
	return q.Client.Get().NamespaceIfScoped(q.Namespace, q.Namespace != "").Resource(q.Resource).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func (q Query) list(ctx context.Context, options metav1.ListOptions, timeout time.Duration) (runtime.Object, error) {
	list, err := q.request(options).Timeout(timeout).Do(ctx).Get()
	if err != nil {
		return nil, requestError("list", q.Resource, err)
	}
	return list, nil
}

// each makes one consistent list, in pages, and visits its objects.
func each[O runtime.Object](ctx context.Context, q Query, visit func(O) error) error {
	pages := pager.ListPager{
		PageSize: pageSize,
		PageFn: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return q.list(ctx, options, requestTimeout)
		},
	}
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object, ok := item.(O)
		if !ok {
			return fmt.Errorf("the list of %s holds a %T", q.Resource, item)
		}
		return visit(object)
	})
}

// get returns the object that a query from byName selects, or nil.
func get[O runtime.Object](ctx context.Context, q Query) (found O, err error) {
	err = each(ctx, q, func(object O) error {
		found = object
		return nil
	})
	return found, err
}
