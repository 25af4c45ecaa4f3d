//go:build linux

package harness

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
)

// etcdURL is the test bed's own, in the control plane's network namespace, where the tests run.
const etcdURL = "http://127.0.0.1:2379/v3/"

// Etcd is the cluster's database, for benchmarks.
type Etcd struct{ c *Cluster }

// Etcd returns it.
func (c *Cluster) Etcd() Etcd { return Etcd{c} }

// EtcdStatus is the database's size.
type EtcdStatus struct {
	// InUse leaves out the file's free pages.
	InUse  int64 `json:"dbSizeInUse,string"`
	Header struct {
		Revision int64 `json:"revision,string"`
	} `json:"header"`
}

func (e Etcd) call(method string, request map[string]any, answer any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	post, err := http.NewRequestWithContext(e.c.ctx(), http.MethodPost, etcdURL+method, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(post)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return errors.Join(err, Unless(response.StatusCode == http.StatusOK, "etcd's %s: %s", method, body), json.Unmarshal(body, answer))
}

// Status returns the size as of etcd's last commit.
func (e Etcd) Status() (status EtcdStatus) {
	e.c.t.Helper()
	e.c.Must(e.call("maintenance/status", map[string]any{}, &status))
	return status
}

// Compact drops all old revisions, and defragments so that the size is exact at once.
func (e Etcd) Compact() {
	e.c.t.Helper()
	e.c.Must(e.call("kv/compaction", map[string]any{"revision": e.Status().Header.Revision, "physical": true}, new(any)))
	e.c.Must(e.call("maintenance/defragment", map[string]any{}, new(any)))
}

// HasRevision reports whether a revision can still be read. The API server compacts every 5 minutes.
func (e Etcd) HasRevision(revision int64) bool {
	return e.call("kv/range", map[string]any{"key": []byte("/"), "revision": revision}, new(any)) == nil
}

// Live counts the keys below a directory such as /registry/pods, and the bytes of those keys and their values.
func (e Etcd) Live(dir string) (keys, size int) {
	e.c.t.Helper()
	from, end := []byte(dir+"/"), []byte(dir+"0") // "0" follows "/".
	for {
		var page struct {
			Kvs  []struct{ Key, Value []byte }
			More bool
		}
		// An answer may have 4 MiB.
		e.c.Must(e.call("kv/range", map[string]any{"key": from, "range_end": end, "limit": 10}, &page))
		for _, pair := range page.Kvs {
			keys, size = keys+1, size+len(pair.Key)+len(pair.Value)
			from = slices.Concat(pair.Key, []byte{0})
		}
		if !page.More {
			return keys, size
		}
	}
}
