package cli

import (
	"bytes"
	"testing"
)

func TestOnlyProgressParsesAsProgress(t *testing.T) {
	var out bytes.Buffer
	view := NewProgressLine(&out)
	view.AsJSON = true
	view.Draw(`5s  10 "entries"`)
	if got, ok := ParseProgress(out.Bytes()); !ok || got != `5s  10 "entries"` {
		t.Errorf("%q is parsed as %q, %t", out.String(), got, ok)
	}
	for _, line := range []string{"", "{}", "12", "nodeagent: it has failed"} {
		if _, ok := ParseProgress([]byte(line)); ok {
			t.Errorf("%q passes for progress", line)
		}
	}
}
