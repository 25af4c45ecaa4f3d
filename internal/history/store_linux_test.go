package history

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func TestAPassThatNoAgentWritesIsRefusedByName(t *testing.T) {
	oversize, err := json.Marshal(Status{Journal: Journal{Copy: make([]byte, maxCopy+1)}})
	must(t, err)
	for status, want := range map[string]string{
		`{"subPath": "../other"}`:                      "not a clean path",
		`{"subPath": "/etc"}`:                          "not a clean path",
		`{"subPath": "a//b"}`:                          "not a clean path",
		`{"subPath": "a", "exactSubPath": "Li4vYg=="}`: "not a clean path",
		`{"undo": {"within": [{"subPath": ".."}]}}`:    "not a clean path",
		`{"order": "first"}`:                           "cannot unmarshal",
		`{"journal": {"copy": "?"}}`:                   "base64",
		string(oversize):                               "over the limit of 256 KiB",
	} {
		w := newWorld(t)
		n := w.node("a")
		raw := fakeapi.Get[*cluster.RawPass](w.api, namespace, n.pass("", 1).Name)
		raw.Status = json.RawMessage(status)
		w.api.Put(raw)
		_, err := n.List(t.Context(), "")
		wantError(t, err, raw.Name+" is unreadable")
		wantError(t, err, want)
	}
}

func TestAPassWithoutLabelsCanBeUpdated(t *testing.T) {
	w := newWorld(t)
	n := w.node("a")
	pass := n.pass("", 100)
	raw := fakeapi.Get[*cluster.RawPass](w.api, namespace, pass.Name)
	raw.Labels = nil
	w.api.Put(raw)
	must(t, n.MarkUndone(t.Context(), pass, &Source{}, Undone{Dir: "x"}))
	if passes, err := n.List(t.Context(), ""); err != nil || passes[0].IsPendingIn("x") {
		t.Errorf("got %+v, %v", passes, err)
	}
	w.api.Delete(raw)
	must(t, n.MarkUndone(t.Context(), pass, &Source{}, Undone{}))
	if left := fakeapi.List[*cluster.RawPass](w.api); len(left) > 0 {
		t.Error("a deleted pass is back")
	}
}

func TestABadCopyIsNamedAndChangesNothing(t *testing.T) {
	w := newWorld(t)
	root, tree := newVolume(t, 20)
	good, b := w.node("a").fix(tree), w.node("b")
	fixed, damaged := picture(t, root), bytes.Clone(good.Journal.Copy)
	damaged[len(damaged)/2]++
	for want, bad := range map[string]Journal{
		"damaged at byte":         {Location: Copied, Copy: damaged},
		"not a journal":           {Location: Copied, Copy: []byte("some notes")},
		"cut off":                 {Location: Copied},
		"no journal on this node": {Location: "Elsewhere", Legacy: &Legacy{ScopeIDs: []string{"", "..", "../a"}}},
	} {
		pass := good
		pass.Node, pass.Journal = "b", bad
		if gap, err := b.undo(pass, tree); err != nil {
			wantError(t, err, want)
		} else if !strings.Contains(gap, want) {
			t.Errorf("got gap %q, want %q", gap, want)
		}
	}
	if picture(t, root) != fixed {
		t.Error("the volume has changed")
	}
}

// This file stands for the passes in users' clusters, and has every field. Never write it anew.
func TestAStoredPassIsStillFoundAndRead(t *testing.T) {
	content, err := os.ReadFile("testdata/pass.json")
	must(t, err)
	var raw cluster.RawPass
	must(t, json.Unmarshal(content, &raw))
	w := newWorld(t)
	w.api.Put(&raw)
	n := w.node("b")
	for _, subPath := range []string{"", "homes", "homes/\xff", "homes/\xff/inside"} {
		if found := n.passes(subPath); len(found) != 1 {
			t.Fatalf("%d passes overlap %q", len(found), subPath)
		}
	}
	pass := n.newest()
	written, err := json.Marshal(pass.Status)
	must(t, err)
	var stored bytes.Buffer
	must(t, json.Compact(&stored, raw.Status))
	if !bytes.Equal(written, stored.Bytes()) || pass.SubPath != record.Name("homes/\xff") {
		t.Errorf("it is read as %s", written)
	}
	source, err := n.Open(t.Context(), pass, "homes")
	must(t, err)
	defer source.Close()
	if source.Gap != "" || source.Count() != 3 || source.Records[0].At != "\xff" {
		t.Errorf("%d changes at %q, and the gap %q", source.Count(), source.Records[0].At, source.Gap)
	}
}
