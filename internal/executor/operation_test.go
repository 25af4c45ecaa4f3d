//go:build linux

package executor

import "testing"

func TestLeaveCoversWhatLiesInALeftSubPath(t *testing.T) {
	leave := Leave{Named: []string{"homes/ann", "other"}}
	for _, c := range []struct {
		top, subPath string
		want         bool
	}{
		{"", "homes/ann", true},
		{"", "homes/ann/cache", true},
		{"homes", "homes/ann/cache", true},
		{"", "homes/anna", false},
		{"", "homes", false},
		{"homes", "", false},
		{"homes", "other", false},
		{"homes/ann", "homes/ann/cache", false},
	} {
		if got := leave.covers(c.top, c.subPath); got != c.want {
			t.Errorf("a pass over %q stays out of %q: got %t, want %t", c.top, c.subPath, got, c.want)
		}
	}
}
