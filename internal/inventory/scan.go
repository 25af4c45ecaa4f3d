//go:build linux

package inventory

import (
	"cmp"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

// MountsChanged has the mount table read again soon.
func (i *Inventory) MountsChanged() {
	i.signalled.CompareAndSwap(nil, new(time.Now()))
	i.queue.Add(change{mountTable: true})
}

// Scan reads the mount table now.
func (i *Inventory) Scan() error {
	i.scanning.Lock()
	defer i.scanning.Unlock()
	signalled := *cmp.Or(i.signalled.Swap(nil), new(time.Now()))
	mounted, err := i.config.Kubelet.Mounts()

	i.mu.Lock()
	defer i.mu.Unlock()
	i.scanErr = err
	if err != nil {
		return err
	}
	i.setMounts(mounted, signalled)
	return nil
}

// setMounts makes the entries match the mount table.
func (i *Inventory) setMounts(mounted map[kubeletdir.Place]kubeletdir.Mount, signalled time.Time) {
	firstScan := i.entries == nil
	if firstScan {
		i.entries = map[kubeletdir.Place]*entry{}
	}
	for place, e := range i.entries {
		if _, stays := mounted[place]; !stays {
			i.remove(e)
		}
	}
	for place, mount := range mounted {
		e := i.entries[place]
		if e != nil && e.Mount == mount {
			continue
		}
		if e == nil {
			// A mount that is older than the agent is no pod's start, and nothing could be prefetched for it.
			e = &entry{PodMount: PodMount{PodStart: !firstScan}, lookupReported: firstScan}
		}
		i.serial++
		e.Mount, e.Serial = mount, i.serial
		e.Signalled, e.Since = signalled, time.Now()
		e.volumeData = nil
		i.entries[place] = e
		i.byPod.add(e.PodUID, e)
		i.join(e)
	}
}

func (i *Inventory) remove(e *entry) {
	i.keepDeparted(e)
	delete(i.entries, e.Place)
	i.byPod.remove(e.PodUID, e)
	if len(i.byPod[e.PodUID]) == 0 {
		delete(i.requests, e.PodUID)
	}
	i.setFollowed(e, false)
	i.move(e, Key{})
	i.setStopping(e, Key{})
}
