package fakeapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Verb is what a request does, as RBAC names it.
type Verb string

// The verbs that are served.
const (
	VerbGet    Verb = "get"
	VerbList   Verb = "list"
	VerbWatch  Verb = "watch"
	VerbCreate Verb = "create"
	VerbUpdate Verb = "update"
	VerbPatch  Verb = "patch"
	VerbDelete Verb = "delete"
)

// Request is what a client asked.
type Request struct {
	Verb Verb
	// Resource is the plural in lower case, such as "leases". Name is from the path.
	Resource, Namespace, Name string
	// Subresource is what follows the name, such as "status".
	Subresource string
	Query       url.Values
}

// call is a request that is being served.
type call struct {
	Request
	server   *Server
	raw      *http.Request
	body     []byte
	resource schema.GroupResource
	table    *table // Nil if there is no such resource.
}

func (s *Server) parse(raw *http.Request) (*call, error) {
	c := &call{server: s, raw: raw}
	if raw.Body != nil {
		defer raw.Body.Close()
		var err error
		if c.body, err = io.ReadAll(raw.Body); err != nil {
			return nil, fmt.Errorf("reading the request: %w", err)
		}
	}
	// The path is /api/VERSION or /apis/GROUP/VERSION, and [/namespaces/NAMESPACE]/RESOURCE[/NAME[/SUBRESOURCE]].
	parts := strings.Split(strings.Replace(raw.URL.Path, "/api/", "/apis//", 1), "/")
	if len(parts) < 5 || parts[1] != "apis" {
		return nil, fmt.Errorf("the path %s names no resource", raw.URL.Path)
	}
	group, parts := schema.GroupVersion{Group: parts[2], Version: parts[3]}, parts[4:]
	if len(parts) > 2 && parts[0] == "namespaces" {
		c.Namespace, parts = parts[1], parts[2:]
	}
	c.Resource, c.Query = parts[0], raw.URL.Query()
	c.Name, c.Subresource, _ = strings.Cut(strings.Join(parts[1:], "/"), "/")
	c.resource = schema.GroupResource{Group: group.Group, Resource: c.Resource}
	for _, t := range s.tables {
		if t.Resource == group.WithResource(c.Resource) && (c.Subresource == "" || c.isPodStatusPatch()) {
			c.table = t
		}
	}

	switch c.Verb = Verb(strings.ToLower(raw.Method)); {
	case raw.Method == http.MethodPost:
		c.Verb = VerbCreate
	case raw.Method == http.MethodPut:
		c.Verb = VerbUpdate
	case c.Verb == VerbGet && c.Query.Get("watch") == "true":
		c.Verb = VerbWatch
	case c.Verb == VerbGet && c.Name == "":
		c.Verb = VerbList
	}
	return c, nil
}

func (c *call) isPodStatusPatch() bool {
	return c.raw.Method == http.MethodPatch && c.Resource == "pods" && c.Subresource == "status"
}

func (c *call) decode(into runtime.Object) *apierrors.StatusError {
	var err error
	switch mediaType := c.raw.Header.Get("Content-Type"); {
	case len(c.body) == 0:
	case mediaType == runtime.ContentTypeJSON:
		err = json.Unmarshal(c.body, into)
	case mediaType == runtime.ContentTypeProtobuf && c.table.protobuf:
		_, _, err = c.server.protobuf.Decode(c.body, nil, into)
	default:
		return apierrors.NewGenericServerResponse(http.StatusUnsupportedMediaType, string(c.Verb), c.resource, c.Name, mediaType, 0, false)
	}
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return nil
}

func (c *call) mediaType() string {
	if c.table != nil && c.table.protobuf && strings.HasPrefix(c.raw.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		return runtime.ContentTypeProtobuf
	}
	return runtime.ContentTypeJSON
}

func (c *call) encode(object runtime.Object) []byte {
	if c.mediaType() == runtime.ContentTypeJSON {
		return must(json.Marshal(object))
	}
	return must(runtime.Encode(c.server.protobuf, object))
}

// must is for encodings that fail only if a Kind's Go type is wrong.
func must(encoded []byte, err error) []byte {
	if err != nil {
		panic(fmt.Errorf("fakeapi: %w", err))
	}
	return encoded
}

func (c *call) respond(code int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {c.mediaType()}}, Body: body, ContentLength: -1, Request: c.raw}
}

func (c *call) reply(code int, object runtime.Object) *http.Response {
	return c.respond(code, io.NopCloser(bytes.NewReader(c.encode(object))))
}

func (c *call) refuse(err *apierrors.StatusError) *http.Response {
	response := c.reply(int(err.ErrStatus.Code), typed(err.ErrStatus))
	if seconds := cmp.Or(err.ErrStatus.Details, &metav1.StatusDetails{}).RetryAfterSeconds; seconds > 0 {
		response.Header.Set("Retry-After", strconv.Itoa(int(seconds)))
	}
	return response
}

// unknownPath is an API server's answer for a custom resource whose CRD is missing. It is no Status.
func (c *call) unknownPath() *http.Response {
	response := c.respond(http.StatusNotFound, io.NopCloser(strings.NewReader("404 page not found\n")))
	response.Header.Set("Content-Type", "text/plain; charset=utf-8")
	return response
}

func typed(status metav1.Status) *metav1.Status {
	status.APIVersion, status.Kind = "v1", "Status"
	return &status
}
