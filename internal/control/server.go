//go:build linux

package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Listen makes the socket, in place of any that an earlier agent left.
func Listen(ctx context.Context, stateDir string) (net.Listener, error) {
	// The directory is closed first, since a socket's own mode comes a moment late.
	if err := errors.Join(os.MkdirAll(stateDir, 0o700), os.Chmod(stateDir, 0o700)); err != nil { //nolint:gosec // A directory needs its x.
		return nil, err
	}
	path := socketPath(stateDir)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	// After a reinstall the next agent may be listening before this one exits, and the name is then its socket.
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// UndoFunc is the agent's undo.
type UndoFunc func(context.Context, UndoRequest, UndoObserver) ([]UndoneScope, error)

// Handler answers a Client. Errors in writing are dropped: they mean that the
// client has left, which also ends the request's context.
func Handler(status func() Status, undo UndoFunc) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(status())
	})
	mux.HandleFunc("POST /undo", func(w http.ResponseWriter, r *http.Request) {
		var request UndoRequest
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, fmt.Sprint("reading the request: ", err), http.StatusBadRequest)
			return
		}
		if request.SubPath != "" {
			var err error
			request.SubPath, err = CleanSubPath(request.SubPath)
			if err != nil {
				http.Error(w, fmt.Sprint("subPath: ", err), http.StatusBadRequest)
				return
			}
		}
		lines := json.NewEncoder(w)
		reports, err := undo(r.Context(), request, UndoObserver{
			Progress: func(counts perms.Counts) {
				_ = lines.Encode(undoLine{Progress: &counts})
				_ = http.NewResponseController(w).Flush()
			},
			Restore: func(change perms.Change) { _ = lines.Encode(undoLine{Restore: &change, Path: []byte(change.Path)}) },
		})
		last := undoLine{Done: true, Reports: reports}
		if err != nil {
			last.Error = err.Error()
		}
		_ = lines.Encode(last)
	})
	return mux
}

func socketPath(stateDir string) string { return filepath.Join(stateDir, "agent.sock") }

// undoLine is one line of the answer to an UndoRequest. The last has Done.
type undoLine struct {
	Progress *perms.Counts `json:",omitempty"`
	Restore  *perms.Change `json:",omitempty"`
	Path     []byte        `json:",omitempty"` // Of Restore, since a JSON string cannot hold every name.

	Done    bool          `json:",omitempty"`
	Reports []UndoneScope `json:",omitempty"`
	Error   string        `json:",omitempty"`
}
