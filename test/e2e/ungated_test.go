//go:build linux && e2e

package e2e

import (
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// These need a container that starts while its volume is not ready, or race one. They share an installation to save time.
func TestNodesWithoutNRI(t *testing.T) {
	harness.New(t).Install(harness.Install{Gate: harness.GateWithoutSocket})

	// The first instruction races the agent, so nothing else may load the storage or the API meanwhile.
	t.Run("HundredStartsOnNewVolumesAllWriteAtOnce", hundredStartsOnNewVolumesAllWriteAtOnce)
	t.Run("DriversChmodIsCorrectedBeforeTheFirstInstruction", func(t *testing.T) { wantStartsOnResetTopsToWrite(t, harness.New(t), 2, 3) })

	t.Run("PodStartsInMidPass", podStartsInMidPassAndTheStatusSaysWhy)
	t.Run("WhatRootAddsIsCuredBesideThePod", whatRootAddsIsCuredBesideThePod)
	t.Run("DriversChmodInMidPass", driversChmodInMidPassIsCorrectedBeforeThePassEnds)
	t.Run("WaitHoldsARestrictedPod", waitHoldsARestrictedPodUntilThePassEnds)
	t.Run("WaitOnASubPath", waitOnASubPathHoldsUntilItIsDoneThoughTheRootsPassHasReachedIt)
}

func podStartsInMidPassAndTheStatusSaysWhy(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{})

	pod := c.Run(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})

	data.WantUnfinished()
	wantGateState(c, pod.Node, control.GateNotConnected)
	data.SpeedUp()
	pod.AwaitEvent("Fixed")
	pod.Can("touch /data/d/d/new")
}

func whatRootAddsIsCuredBesideThePod(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Tree: []string{"/ " + finishedTop, "config 0664 0:100"}})

	pod := c.Run(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Edit: rootAddsAppsFirst})

	pod.AwaitEvent("Fixed")
	pod.Can("touch /data/apps/plugin")
}
