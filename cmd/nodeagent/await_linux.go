package main

import (
	"context"
	"errors"
	"time"
)

// stopGrace is how long calls in flight may take to end after Ctrl-C.
const stopGrace = 2 * time.Second

var errNoAnswer = errors.New("the storage does not answer")

// await returns what work does, or errNoAnswer if work has not ended soon
// after ctx has: nothing can cancel a system call that hangs in a storage.
func await[T any](ctx context.Context, work func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := work()
		done <- outcome{value, err}
	}()
	o := outcome{err: errNoAnswer}
	select {
	case o = <-done:
	case <-ctx.Done():
		select {
		case o = <-done:
		case <-time.After(stopGrace):
		}
	}
	return o.value, o.err
}
