//go:build linux && (e2e || soak)

// Package e2e tests the image and the manifest that ship, on a real cluster.
package e2e

import (
	"os"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }
