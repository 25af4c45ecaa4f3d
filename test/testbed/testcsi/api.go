package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// api speaks to the API server in plain JSON: client-go would add minutes to
// the test bed's first build.
type api struct {
	client *http.Client
	server string
}

func newAPI(state, server string) (*api, error) {
	pki := filepath.Join(state, "pki")
	admin, err := tls.LoadX509KeyPair(filepath.Join(pki, "admin.crt"), filepath.Join(pki, "admin.key"))
	if err != nil {
		return nil, err
	}
	authority, err := os.ReadFile(filepath.Join(pki, "ca.crt"))
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{admin}, RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS13}
	config.RootCAs.AppendCertsFromPEM(authority)
	return &api{&http.Client{Transport: &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}}, server}, nil
}

// object is a JSON object on its way to the API server.
type object map[string]any

func (a *api) request(ctx context.Context, method, path string, body object) (*http.Response, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, a.server+path, &encoded)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	return a.client.Do(request)
}

// write takes "already there" and "already gone" for success.
func (a *api) write(ctx context.Context, method, path string, body object) error {
	response, err := a.request(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if code := response.StatusCode; code >= 300 && code != http.StatusConflict && code != http.StatusNotFound {
		return fmt.Errorf("%s %s: %s", method, path, answer)
	}
	return err
}

func (a *api) get(ctx context.Context, path string, into any) error {
	response, err := a.request(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(into)
}

// follow hands every object under path to handle, now and whenever it changes.
// Each new watch begins with all objects, which retries what failed.
func follow[T any](ctx context.Context, log *slog.Logger, a *api, path string, handle func(context.Context, T) error) {
	for ctx.Err() == nil {
		// Without a version, the watch waits for the cache to prove itself fresh, which an old etcd may never let it.
		response, err := a.request(ctx, http.MethodGet, path+"?watch=1&resourceVersion=0&timeoutSeconds=20", nil)
		if err != nil {
			time.Sleep(200 * time.Millisecond)
			continue
		}
		for events := json.NewDecoder(response.Body); ; {
			var event struct {
				Type   string
				Object T
			}
			if events.Decode(&event) != nil {
				break
			}
			if event.Type == "ADDED" || event.Type == "MODIFIED" {
				if err := handle(ctx, event.Object); err != nil {
					log.Error("will retry", "resource", path, "error", err)
				}
			}
		}
		_ = response.Body.Close()
		time.Sleep(50 * time.Millisecond)
	}
}
