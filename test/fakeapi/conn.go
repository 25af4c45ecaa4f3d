package fakeapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

var errReplyLost = errors.New("the reply was lost")

// Conn is one client's way to a Server, with faults of its own.
type Conn struct {
	server *Server

	mu       sync.Mutex
	link     context.Context // It has ended while the server is unreachable.
	cut      context.CancelFunc
	faults   []*Fault
	requests []Request
}

// Fault disturbs the requests that it matches. It leaves open watches alone.
type Fault struct {
	// Verb, Resource and Namespace match as in a Request. Empty matches all.
	Verb                Verb
	Resource, Namespace string
	// Times is how many requests it disturbs. Zero is all.
	Times int

	// Code refuses the request with an HTTP status; 403 as for a missing RBAC rule, and 404 as for a missing CRD.
	Code int
	// Err refuses it with exactly this.
	Err *apierrors.StatusError
	// LoseReply carries the request out, and then fails it as a broken connection would.
	LoseReply bool
	// Delay holds the reply back, whatever it is. The request is carried out at once.
	Delay time.Duration
}

// Connect returns a new Conn without faults.
func (s *Server) Connect() *Conn {
	c := &Conn{server: s}
	c.link, c.cut = context.WithCancel(context.Background())
	return c
}

// Config returns the configuration of a client that uses c.
func (c *Conn) Config() *rest.Config { return &rest.Config{Host: "api.invalid", Transport: c} }

// SetUnreachable breaks all open watches and refuses all requests, or ends that.
func (c *Conn) SetUnreachable(unreachable bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if unreachable {
		c.cut()
	} else if c.link.Err() != nil {
		c.link, c.cut = context.WithCancel(context.Background())
	}
}

// Inject adds a fault, until remove is called. Of those that match a request, the oldest applies.
func (c *Conn) Inject(fault Fault) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults = append(c.faults, &fault)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.faults = slices.DeleteFunc(c.faults, func(f *Fault) bool { return f == &fault })
	}
}

// TakeRequests returns the requests since the last call, failed ones too.
func (c *Conn) TakeRequests() []Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken := c.requests
	c.requests = nil
	return taken
}

// RoundTrip serves one request.
func (c *Conn) RoundTrip(raw *http.Request) (*http.Response, error) {
	call, err := c.server.parse(raw)
	if err := cmp.Or(raw.Context().Err(), err); err != nil {
		return nil, err
	}
	fault, link := c.admit(call.Request)
	if link.Err() != nil {
		return nil, syscall.ECONNREFUSED
	}
	var response *http.Response
	switch refusal := fault.refusal(call); {
	case fault.Code == http.StatusNotFound:
		response = call.unknownPath()
	case refusal != nil:
		response = call.refuse(refusal)
	default:
		response = call.serve(link)
	}

	if fault.Delay > 0 {
		select {
		case <-time.After(fault.Delay):
		case <-link.Done():
			fault.LoseReply = true
		case <-raw.Context().Done():
			fault.LoseReply = true
		}
	}
	if fault.LoseReply {
		_ = response.Body.Close()
		return nil, cmp.Or(raw.Context().Err(), errReplyLost)
	}
	return response, nil
}

// admit records a request, and returns its fault.
func (c *Conn) admit(r Request) (Fault, context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests = append(c.requests, r)
	i := slices.IndexFunc(c.faults, func(f *Fault) bool {
		return cmp.Or(f.Verb, r.Verb) == r.Verb && cmp.Or(f.Resource, r.Resource) == r.Resource && cmp.Or(f.Namespace, r.Namespace) == r.Namespace
	})
	if i < 0 || c.link.Err() != nil {
		return Fault{}, c.link
	}
	fault := c.faults[i]
	if fault.Times--; fault.Times == 0 {
		c.faults = slices.Delete(c.faults, i, i+1)
	}
	return *fault, c.link
}

func (f Fault) refusal(c *call) *apierrors.StatusError {
	switch f.Code {
	case 0:
		return f.Err
	case http.StatusForbidden:
		return apierrors.NewForbidden(c.resource, c.Name,
			fmt.Errorf(`user "test" cannot %s resource %q in API group %q`, c.Verb, c.Resource, c.resource.Group))
	default:
		return apierrors.NewGenericServerResponse(f.Code, string(c.Verb), c.resource, c.Name, "an injected fault", 0, false)
	}
}
