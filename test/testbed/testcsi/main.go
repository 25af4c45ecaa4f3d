// Command testcsi is the test bed's storage system.
//
//	testcsi node STATE NODE          the CSI node plugin, under every name in STATE/drivers
//	testcsi controller STATE SERVER  provisions, attaches and deletes volumes
//
// A volume is a directory below STATE/volumes, and its handle is the path from
// there. Staging and publishing are bind mounts.
package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	log := slog.New(slog.NewJSONHandler(os.Stderr, nil))
	err := run(ctx, log, os.Args[1:])
	stop()
	if err != nil {
		log.Error("exiting", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, log *slog.Logger, args []string) error {
	switch {
	case len(args) == 3 && args[0] == "node":
		return serveDrivers(ctx, log, args[1], args[2])
	case len(args) == 3 && args[0] == "controller":
		return control(ctx, log, args[1], args[2])
	}
	return errors.New("usage: testcsi node STATE NODE | testcsi controller STATE SERVER")
}
