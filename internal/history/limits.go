package history

import (
	"context"
	"slices"
	"strconv"
)

// This file bounds what the passes take of etcd.

const (
	// maxCopy is the largest journal that is copied, and claimRoom the room for all copies of one claim.
	maxCopy, claimRoom = 256 << 10, 1 << 20
	// A copy of up to freeCopy is smaller than the rest of its object, and is not counted. So a
	// pass over one of a thousand small homes need not list the others' passes.
	freeCopy = 1 << 10
	// Larger copies are counted in blocks, which keeps that list at 256 objects.
	copyBlock = 4 << 10

	// keptPasses is how many a scope keeps: its first, and 11 more.
	keptPasses = 12
	// maxParts is how many objects count as one pass that was interrupted and resumed.
	maxParts = 32
)

// roomFor returns how much of claimRoom a copy takes.
func roomFor(copySize int64) int64 {
	if copySize <= freeCopy {
		return 0
	}
	return (copySize + copyBlock - 1) / copyBlock * copyBlock
}

// hasRoom reports whether a pass's journal may be copied. Passes that end at one moment may each take the last room.
func (s Store) hasRoom(ctx context.Context, pass Pass, size int64) (bool, error) {
	used := roomFor(size)
	if used == 0 {
		return true, nil
	}
	if size > maxCopy {
		return false, nil
	}
	copies, err := s.Client.PassMetadata(ctx, s.Namespace, copySizeLabel+","+PersistentVolumeLabel+"="+pass.meta.Labels[PersistentVolumeLabel])
	for _, other := range copies {
		size, _ := strconv.ParseInt(other.Labels[copySizeLabel], 10, 32)
		used += size
	}
	return used <= claimRoom, err
}

// wholePasses groups a scope's objects: each group is a pass, and the parts that resumed it.
func (ps Passes) wholePasses() (groups []Passes) {
	for _, p := range ps {
		if last := len(groups) - 1; last >= 0 && p.Resumes && len(groups[last]) < maxParts {
			groups[last] = append(groups[last], p)
		} else {
			groups = append(groups, Passes{p})
		}
	}
	return groups
}

// excess returns which of a scope's passes are to be dropped. The newest stays, and so does the first
// that is not undone. Of the others, the undone ones go first, and those that changed the top go last.
// Such a pass may have given the volume to another group: without it, an undo of the first pass
// would find every entry changed since.
func (ps Passes) excess() (dropped Passes) {
	isPending := func(parts Passes) bool { return slices.ContainsFunc(parts, func(p Pass) bool { return !p.Undo.Done }) }
	worth := func(parts Passes) int {
		switch {
		case !isPending(parts):
			return 0
		case !parts[0].ChangesTop:
			return 1
		default:
			return 2
		}
	}
	groups := ps.wholePasses()
	excess := len(groups) - keptPasses
	if excess <= 0 {
		return nil
	}
	groups = groups[:len(groups)-1]
	if first := slices.IndexFunc(groups, isPending); first >= 0 {
		groups = slices.Delete(groups, first, first+1)
	}
	slices.SortStableFunc(groups, func(a, b Passes) int { return worth(a) - worth(b) })
	return slices.Concat(groups[:excess]...)
}

// DroppedByScope returns, for each subPath that has any, the sum of its passes that are no longer kept.
func (ps Passes) DroppedByScope() map[string]Dropped {
	sums := map[string]Dropped{}
	for _, p := range ps {
		if p.Dropped.Passes > sums[p.Path()].Passes {
			sums[p.Path()] = p.Dropped
		}
	}
	return sums
}

// plus adds those of passes that are not undone.
func (d Dropped) plus(passes Passes) Dropped {
	pending := passes.where(func(p Pass) bool { return !p.Undo.Done })
	d.Passes += len(pending.wholePasses())
	for _, p := range pending {
		d.Changed += p.Changed
		if d.First.IsZero() || p.Started.Before(&d.First) {
			d.First = p.Started
		}
		if d.Last.Before(&p.Started) {
			d.Last = p.Started
		}
	}
	return d
}
