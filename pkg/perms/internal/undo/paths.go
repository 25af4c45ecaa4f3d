package undo

import (
	"fmt"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// The paths here are clean and relative, and a top's is empty.

func join(dir, below string) string {
	if dir == "" || below == "" {
		return dir + below
	}
	return dir + "/" + below
}

// split returns the directory of a path, and its last name.
func split(path string) (dir, name string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 0)], path[slash+1:]
}

// relative returns path as seen from dir, and whether it is dir or lies below it.
func relative(dir, path string) (string, bool) {
	rest, ok := strings.CutPrefix(path, dir)
	if dir == "" || !ok || rest == "" {
		return rest, ok
	}
	return strings.CutPrefix(rest, "/")
}

// covers reports whether path is dir, or lies below it.
func covers(dir, path string) bool {
	_, ok := relative(dir, path)
	return ok
}

// overlap reports whether one of two directories covers the other.
func overlap(a, b string) bool { return covers(a, b) || covers(b, a) }

func errorAt(path string, err error) error { return fmt.Errorf("%s: %w", text.Quote(path), err) }
