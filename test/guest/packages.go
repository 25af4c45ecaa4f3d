package guest

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

// unpackKernel returns the directory that holds Debian's current kernel.
func unpackKernel(ctx context.Context) (string, error) {
	const meta = "linux-image-amd64"
	out, err := output(ctx, "", "apt-cache", "depends", meta)
	if err != nil {
		return "", err
	}
	name := regexp.MustCompile(`linux-image-\d\S*`).Find(out)
	if name == nil {
		return "", fmt.Errorf("apt knows no kernel behind %s; run apt-get update", meta)
	}
	return unpack(ctx, string(name))
}

// unpack returns the directory that holds a package's files, and fetches it the first time.
func unpack(ctx context.Context, name string) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, name)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", fmt.Errorf("making the cache: %w", err)
	}
	work, err := os.MkdirTemp(cache, ".download-")
	if err != nil {
		return "", fmt.Errorf("making the cache: %w", err)
	}
	defer func() { _ = os.RemoveAll(work) }()
	if _, err := output(ctx, work, "sh", "-ec", `apt-get download -q "$1"; dpkg-deb -x ./*.deb files`, "sh", name); err != nil {
		return "", fmt.Errorf("fetching %s (apt-get update may help): %w", name, err)
	}
	// A cut-off download never gets the name. Another run may have been quicker.
	if err := os.Rename(filepath.Join(work, "files"), dir); err != nil && !os.IsExist(err) {
		return "", fmt.Errorf("keeping %s: %w", name, err)
	}
	return dir, nil
}

func cacheDir() (string, error) {
	if dir := os.Getenv("RWX_FSGROUP_CACHE"); dir != "" {
		return filepath.Join(dir, "guest"), nil
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("finding the cache: %w", err)
	}
	return filepath.Join(dir, "rwx-fsgroup", "guest"), nil
}

func output(ctx context.Context, dir, name string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}
