package config

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestFollower(t *testing.T) {
	const missing = "(missing)"
	type step struct {
		at         time.Duration
		file, want string
	}
	const s = time.Second
	for name, steps := range map[string][]step{
		"a change is sent once, when it has settled": {
			{0, "mode: Fix", ""}, {s / 2, "mode: Fix", ""}, {s, "mode: Fix", "Fix"}, {99 * s, "mode: Fix", ""},
		},
		"a comment is no change": {{0, "mode: Audit # Why", ""}, {99 * s, "mode: Audit # Why", ""}},
		"an empty moment is not the defaults": {
			{0, "", ""}, {s / 2, "", ""}, {s / 2, "mode: Audit", ""}, {6 * s, "", ""}, {7 * s, "mode: Audit", ""},
		},
		"nor is a first half":       {{0, "workers: 2", ""}, {s / 2, "workers: 2\nmode: Audit", ""}, {s, "workers: 2\nmode: Audit", ""}, {2 * s, "workers: 2\nmode: Audit", "Audit"}},
		"a file that stays empty":   {{0, "", ""}, {s, "", "Fix"}},
		"a file that stays missing": {{0, missing, ""}, {s, missing, "Audit, broken"}, {99 * s, missing, ""}},
		"each broken content once, and the return": {
			{0, "mode: x", ""}, {s, "mode: x", "Audit, broken"}, {9 * s, "mode: x", ""},
			{10 * s, "mode: y", ""}, {11 * s, "mode: y", "Audit, broken"},
			{12 * s, "mode: Audit", ""}, {13 * s, "mode: Audit", "Audit"}, {99 * s, "mode: Audit", ""},
		},
		"the pause switch does not wait": {
			{0, "mode: Fix\nworkers: 2", ""}, {s, "mode: Fix\nworkers: 2", "Fix"}, {2 * s, "mode: Audit", ""}, {3 * s, "mode: Audit", "Audit"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := debouncer{timing: timing{settle: s, poll: time.Minute}, reported: Reload{Settings: auditing()}}
			for i, step := range steps {
				r := Reload{Err: fs.ErrNotExist}
				if step.file != missing {
					r.Settings, r.Err = Read("config.yaml", strings.NewReader(step.file))
				}
				reload, _ := d.observe(r, time.Time{}.Add(step.at))
				if got := describe(reload); got != step.want {
					t.Fatalf("step %d: got %q, want %q", i, got, step.want)
				}
			}
		})
	}
}

func describe(r *Reload) string {
	switch {
	case r == nil:
		return ""
	case r.Err != nil:
		return r.Settings.Mode.String() + ", broken"
	default:
		return r.Settings.Mode.String()
	}
}

func auditing() Settings {
	s := Default()
	s.Mode = ModeAudit
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expectFollowed changes the file several times, since the first change can be
// found by the watch's first reading, without any notification.
func expectFollowed(t *testing.T, path string, poll time.Duration, write func(t *testing.T, path, content string)) {
	t.Helper()
	write(t, path, "mode: Audit")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	reloads := watch(ctx, path, auditing(), slog.New(slog.DiscardHandler), timing{settle: time.Millisecond, poll: poll})
	for _, mode := range []string{"OptIn", "Fix", "Audit"} {
		write(t, path, "mode: "+mode)
		got, open := <-reloads
		// A slow writer shows the file missing or empty first.
		for open && describe(&got) != mode && (errors.Is(got.Err, fs.ErrNotExist) || got.Settings.Equal(Default())) {
			got, open = <-reloads
		}
		if !open || describe(&got) != mode {
			t.Fatalf("got %q (open: %t), want %s", describe(&got), open, mode)
		}
	}
	cancel()
	for extra := range reloads {
		t.Errorf("unexpected reload: %s", describe(&extra))
	}
}

func writeInPlace(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

func TestWatchIsNotifiedOfEveryKindOfWrite(t *testing.T) {
	for name, write := range map[string]func(t *testing.T, path, content string){
		"in place": writeInPlace,
		"renamed over": func(t *testing.T, path, content string) {
			writeInPlace(t, path+".new", content)
			must(t, os.Rename(path+".new", path))
		},
		"moved away and written anew": func(t *testing.T, path, content string) {
			_ = os.Rename(path, path+"~")
			writeInPlace(t, path, content)
		},
		"as kubelet swaps a ConfigMap": func(t *testing.T, path, content string) {
			dir := filepath.Dir(path)
			version, err := os.MkdirTemp(dir, "..version")
			must(t, err)
			writeInPlace(t, filepath.Join(version, "config.yaml"), content)
			must(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
			must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
			_ = os.Symlink("..data/config.yaml", path)
		},
	} {
		t.Run(name, func(t *testing.T) {
			expectFollowed(t, filepath.Join(t.TempDir(), "config.yaml"), time.Hour, write)
		})
	}
}

func TestPollingFindsWhatNoNotificationTellsOf(t *testing.T) {
	link := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.Symlink(filepath.Join(t.TempDir(), "elsewhere"), link))
	expectFollowed(t, link, 10*time.Millisecond, writeInPlace)
}

// firstRecord ends a watch as soon as it logs.
type firstRecord context.CancelFunc

func (cancel firstRecord) Write(p []byte) (int, error) {
	cancel()
	return len(p), nil
}

func TestWhatCanBeReadOnlyOnceIsNotReloaded(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	log := slog.New(slog.NewTextHandler(firstRecord(cancel), nil))
	if reload, open := <-watch(ctx, os.DevNull, auditing(), log, timing{}); open {
		t.Errorf("reloaded as %s", describe(&reload))
	}
}

func TestADeadWatcherIsReplaced(t *testing.T) {
	for name, kill := range map[string]func(n *notifier) error{
		"closed":            func(n *notifier) error { return n.watcher.Close() },
		"directory removed": func(n *notifier) error { return os.Remove(filepath.Dir(n.path)) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			n := notifier{path: filepath.Join(dir, "config.yaml"), log: slog.New(slog.DiscardHandler)}
			defer n.close()
			n.renew()
			dead := n.watcher
			must(t, kill(&n))
			must(t, os.MkdirAll(dir, 0o700))
			for ; n.watcher == dead && ctx.Err() == nil; n.renew() {
				n.wait(ctx, 10*time.Millisecond)
			}
			writeInPlace(t, n.path, fmt.Sprint(Default()))
			if n.wait(ctx, time.Hour); ctx.Err() != nil {
				t.Fatal("the write went unnoticed")
			}
		})
	}
}
