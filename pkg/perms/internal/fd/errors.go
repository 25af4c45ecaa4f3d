package fd

import "errors"

// Package perms exports and describes the first three.
var (
	ErrCannotAsk = errors.New("this process cannot ask the storage as another user")
	ErrRefused   = errors.New("the storage refuses changes")
	ErrIgnored   = errors.New("the storage ignores changes")
	ErrReplaced  = errors.New("a directory was replaced before the pass was done with it")
)
