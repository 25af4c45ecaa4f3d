//go:build linux

package main

import (
	"errors"
	"os"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// A contender that left work undone would look fast, so the check must be able to fail.
func TestEveryContenderPassesACheckThatCanFail(t *testing.T) {
	testenv.NeedRoot(t)
	b := &bench{work: t.TempDir()}
	var contenders []contender
	for _, r := range recipes(4) {
		contenders = append(contenders, contender{title: r.title, run: r.run})
	}
	for _, c := range b.lineUp(nil, false) {
		if c.key != xargsKey {
			contenders = append(contenders, c)
		}
	}
	for _, tr := range []tree{{bushy, 400}, {flat, 100}} {
		ctx, top := t.Context(), tr.in(b.work)
		if err := tr.create(ctx, b.work); err != nil {
			t.Fatal(err)
		}
		for _, c := range contenders {
			if err := errors.Join(tr.set(ctx, b.work, allWrong()), c.run(ctx, top, tr.entries, firstPass), tr.verify(ctx, b.work)); err != nil {
				t.Errorf("%s, %s: %v", c.title, tr.shape, err)
			}
		}
		if err := os.Chmod(tr.path(top, tr.entries-1), 0o644); err != nil {
			t.Fatal(err)
		}
		if tr.verify(ctx, b.work) == nil {
			t.Errorf("%s: the check missed a wrong last entry", tr.shape)
		}
	}
}

func TestVerdict(t *testing.T) {
	contenders := []contender{{key: agentKey}, {key: xargsKey, title: "xargs"}, {key: kubeletKey}}
	for want, agent := range map[string][]sample{
		"3×: met":                          {{entries: 1, took: 1}, {entries: 50, took: 1}, {entries: 51, took: 1}},
		"3×: met, **behind** xargs":        {{entries: 35, took: 1}},
		"3×: **missed**, **behind** xargs": {{entries: 1000, took: 1}, {entries: 29, took: 1}, {entries: 28, took: 1}},
	} {
		c := cell{storage: &storage{goals: [passes]float64{3}}, samples: map[string][]sample{
			agentKey: agent, xargsKey: {{entries: 40, took: 1}}, kubeletKey: {{entries: 10, took: 1}},
		}}
		if got := c.verdict(contenders); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
