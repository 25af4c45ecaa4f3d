package perms

import (
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// checkedDir is a directory in a check's queue.
type checkedDir struct {
	// path is empty and seen is nil for the top.
	path   string
	seen   *seenEntry
	number uint64
	subject
	// inside are the limits for what it holds.
	inside limits

	// handle is open while it waits for its first turn, if there was room for that. listing is open from that turn on.
	handle, listing fd.Handle
	chunks          []fd.Chunk
	atEnd           bool
	// latest is the last chunk as it was listed, where listings bring attributes.
	latest fd.Chunk
	// turn is how many more of its entries this round reads.
	turn int
}

// open starts d's listing, or leaves d with nothing to read if a pass would not enter it.
func (c *checker) open(d *checkedDir, share int) error {
	entered, err := c.enter(d, share)
	if !entered {
		d.chunks, d.atEnd = nil, true
	}
	return err
}

func (c *checker) enter(d *checkedDir, share int) (entered bool, err error) {
	if d.seen == nil {
		return c.enterTop(d, share)
	}
	h, err := c.takeHandle(d)
	if err != nil {
		return false, err
	}
	defer h.Close()
	if d.lacks(lookupXattrs) {
		if err := d.lookUp(h, lookupXattrs, c.exports); err != nil {
			return false, err
		}
		if c.isLeft(&d.subject) {
			return false, nil
		}
	}
	if err := d.startListing(h, share); err != nil {
		return false, err
	}
	// Even in root's directory a marker counts, should the findings be tried with an Owner.
	if d.lacks(lookupMarker) {
		marker, err := d.privateMarker()
		if err != nil {
			return false, err
		}
		d.PrivateMarker = marker != ""
	}
	d.known = allLookups
	decided, _ := c.decide(&d.subject, c.target.ACL)
	d.inside, d.seen.Traits = decided.limits, d.Traits
	if decided.left {
		d.inside = leftAlone
	}
	return !decided.left || c.entersAnyway(&d.subject, decided.withheld), nil
}

func (c *checker) enterTop(d *checkedDir, share int) (entered bool, err error) {
	if err := d.startListing(c.root, share); err != nil {
		return false, err
	}
	if c.top.UID == 0 && c.target.Owner == nil { // The probe has not looked.
		c.top.PrivateMarker, err = d.privateMarker()
	}
	return err == nil, err
}

// takeHandle returns a handle of d for the caller to close. It finds d again if it has waited without one.
func (c *checker) takeHandle(d *checkedDir) (fd.Handle, error) {
	if h := d.handle; h.Valid() {
		c.mu.Lock()
		defer c.mu.Unlock()
		d.handle = fd.Handle{}
		c.waitingOpen--
		return h, nil
	}
	if c.root.OpensPaths() {
		return c.root.OpenSame(d.path, d.number)
	}
	at, names := c.root, strings.Split(d.path, "/")
	for i, name := range names {
		open := at.Open
		if i == len(names)-1 {
			open = func(name string) (fd.Handle, error) { return at.OpenSame(name, d.number) }
		}
		next, err := open(name)
		if i > 0 {
			at.Close()
		}
		if err != nil {
			return fd.Handle{}, err
		}
		at = next
	}
	return at, nil
}

// startListing reads twice, which takes a small directory to its end.
func (d *checkedDir) startListing(h fd.Handle, share int) error {
	listing, err := h.OpenListing()
	if err != nil {
		return err
	}
	d.listing = listing
	if listing.ListsAttributes() { // One request then answers the stats of many files, and with fresh attributes.
		if _, err := listing.Refresh(bufferFor(share)); err != nil {
			return err
		}
	}
	if err := d.list(share); err != nil || d.atEnd {
		return err
	}
	return d.list(share)
}

// bufferFor returns room to list about so many names.
func bufferFor(names int) []byte {
	const usualSize, least, most = 32, 2 << 10, 32 << 10
	return make([]byte, min(max(names*usualSize, least), most))
}

// list reads the next chunk. After an error, d is at its end.
func (d *checkedDir) list(names int) error {
	// A check lists ahead of its stats. An NFS client would then fetch bare names, and look each one up.
	d.listing.AskForAttributes(d.latest)
	chunk, err := d.listing.List(bufferFor(names), fd.NoPosition)
	if d.listing.ListsAttributes() {
		d.latest = chunk
	}
	if chunk.Len() > 0 {
		d.chunks = append(d.chunks, chunk)
	}
	d.atEnd = chunk.Last
	return err
}

// privateMarker is privateMarkerIn, at no cost for a directory that is listed to its end.
func (d *checkedDir) privateMarker() (string, error) {
	if !d.atEnd {
		return privateMarkerIn(d.listing)
	}
	for _, marker := range privateMarkers() {
		holds := func(c fd.Chunk) bool { return c.ContainsFunc(func(name string) bool { return name == marker }) }
		if slices.ContainsFunc(d.chunks, holds) {
			return marker, nil
		}
	}
	return "", nil
}

// waiting returns how many names are listed and not yet examined.
func (d *checkedDir) waiting() (names int) {
	for _, c := range d.chunks {
		names += c.Len()
	}
	return names
}

// next takes one of the waiting names.
func (d *checkedDir) next() fd.Name {
	name := d.chunks[0].Next()
	if d.chunks[0].Len() == 0 {
		d.chunks = d.chunks[1:]
	}
	return name
}

func (d *checkedDir) close() {
	for _, h := range []fd.Handle{d.handle, d.listing} {
		if h.Valid() {
			h.Close()
		}
	}
	d.handle, d.listing, d.latest = fd.Handle{}, fd.Handle{}, fd.Chunk{}
}
