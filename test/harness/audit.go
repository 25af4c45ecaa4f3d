//go:build linux

package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// Request is one of the agents' requests, from the API server's audit log.
type Request struct {
	Verb, RequestURI, UserAgent string
	ObjectRef                   struct{ Resource, Namespace, Name string }
	ResponseStatus              struct{ Code int }
	User                        struct{ Extra map[string][]string }
	Time                        time.Time `json:"requestReceivedTimestamp"`
}

// IsWrite tells whether the request asks for a change.
func (r Request) IsWrite() bool { return r.Verb != "get" && r.Verb != "list" && r.Verb != "watch" }

// Node is the node of the agent that asked.
func (r Request) Node() string {
	for _, name := range r.User.Extra["authentication.kubernetes.io/node-name"] {
		return name
	}
	return ""
}

func (r Request) String() string {
	return fmt.Sprintf("%s: %s %s: %d", r.Node(), r.Verb, r.RequestURI, r.ResponseStatus.Code)
}

// Requests returns the agents' requests that arrived since then. A watch counts once, when it begins.
func (c *Cluster) Requests(since time.Time) []Request {
	c.t.Helper()
	log, err := os.ReadFile(filepath.Join(c.State, "log", "audit.log"))
	c.Must(err)
	var requests []Request
	seen := map[string]bool{}
	for line := range bytes.Lines(log) {
		var entry struct {
			Request
			AuditID string
		}
		if json.Unmarshal(line, &entry) != nil {
			continue // The API server is still writing it, or was killed then.
		}
		if !seen[entry.AuditID] && !entry.Time.Before(since) {
			requests = append(requests, entry.Request)
		}
		seen[entry.AuditID] = true
	}
	return requests
}
