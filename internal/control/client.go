//go:build linux

package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
)

// Client talks to the agent that keeps its files in a state directory.
type Client struct {
	stateDir string
	http     *http.Client
}

// NewClient returns a Client, and does not connect yet.
func NewClient(stateDir string) *Client {
	return &Client{stateDir: stateDir, http: &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socketPath(stateDir))
		},
	}}}
}

// Status returns what the agent knows of its node.
func (c *Client) Status(ctx context.Context) (Status, error) {
	answer, err := c.ask(ctx, http.MethodGet, "/status", nil)
	if err != nil {
		return Status{}, err
	}
	defer func() { _ = answer.Close() }()
	var status Status
	if err := json.NewDecoder(answer).Decode(&status); err != nil {
		return Status{}, fmt.Errorf("reading the agent's answer: %w", err)
	}
	return status, nil
}

// Undo has the agent take back its passes over a claim. Ending ctx stops it.
// There may be reports beside an error, and errors within the reports.
func (c *Client) Undo(ctx context.Context, request UndoRequest, observer UndoObserver) ([]UndoneScope, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, fmt.Errorf("encoding the request: %w", err)
	}
	answer, err := c.ask(ctx, http.MethodPost, "/undo", body)
	if err != nil {
		return nil, err
	}
	defer func() { _ = answer.Close() }()
	for lines := json.NewDecoder(answer); ; {
		var line undoLine
		switch err := lines.Decode(&line); {
		case err != nil:
			return nil, fmt.Errorf("the undo was cut short; run it again to finish: %w", err)
		case line.Done && line.Error != "":
			return line.Reports, errors.New(line.Error)
		case line.Done:
			return line.Reports, nil
		case line.Progress != nil:
			observer.Progress(*line.Progress)
		case line.Restore != nil:
			line.Restore.Path = string(line.Path)
			observer.Restore(*line.Restore)
		}
	}
}

func (c *Client) ask(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://agent"+path, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("making the request: %w", err)
	}
	response, err := c.http.Do(request)
	if err != nil {
		cause := errors.Unwrap(err) // Without the URL, which means nothing here.
		return nil, fmt.Errorf("no agent answers in --state-dir %s (run this in the agent's pod, with kubectl exec; its log says if it could not make its socket): %w", c.stateDir, cause)
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("the agent answers %s", response.Status), response.Body.Close())
	}
	return response.Body, nil
}
