package undo

import "strings"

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

// from returns path as seen from dir, and whether it is dir or lies below it.
func from(dir, path string) (string, bool) {
	rest, ok := strings.CutPrefix(path, dir)
	if dir == "" || !ok || rest == "" {
		return rest, ok
	}
	return strings.CutPrefix(rest, "/")
}

// covers reports whether path is dir, or lies below it.
func covers(dir, path string) bool {
	_, ok := from(dir, path)
	return ok
}
