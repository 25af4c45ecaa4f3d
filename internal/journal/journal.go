package journal

import (
	"context"
	"iter"
	"os"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Journal is one or more passes, checked and ready to be read.
type Journal struct {
	// Records has the oldest first.
	Records []perms.Record
	files   []*os.File
}

// Decode opens a journal that anyone may have written, such as the copy in a VolumeOwnershipPass.
func Decode(ctx context.Context, data []byte) (*Journal, error) {
	passes, err := scanUntrusted(ctx, data)
	if err != nil {
		return nil, err
	}
	j := &Journal{}
	j.add(passes)
	for i := range j.Records {
		j.Records[i].Untrusted = true
	}
	return j, nil
}

// Encode returns the journal of a pass that has made these changes.
func Encode(changes ...perms.Change) ([]byte, error) {
	var log passLog
	frames, err := log.build(&packers{}, changes)
	if err != nil {
		return nil, err
	}
	return log.appendFrame(frames, frameEnd, nil), nil
}

func (j *Journal) add(passes []pass) {
	for _, p := range passes {
		j.Records = append(j.Records, perms.Record{Top: p.top, Entries: p.entries, Count: p.count, Unended: !p.ended})
	}
}

// Close closes the files, after which the Records cannot be read.
func (j *Journal) Close() {
	for _, file := range j.files {
		_ = file.Close()
	}
}

// Changes yields them all, oldest first but for a pass's top, which comes before its other entries.
func (j *Journal) Changes() iter.Seq2[perms.Change, error] {
	return func(yield func(perms.Change, error) bool) {
		for _, record := range j.Records {
			for _, change := range record.Top {
				if !yield(change, nil) {
					return
				}
			}
			for change, err := range record.Entries {
				if !yield(change, err) {
					return
				}
			}
		}
	}
}

// Count returns how many changes there are.
func (j *Journal) Count() (count int64) {
	for _, record := range j.Records {
		count += record.Count
	}
	return count
}

// Unended counts the passes that were killed, or whose record is cut off.
func (j *Journal) Unended() (count int) {
	for _, record := range j.Records {
		if record.Unended {
			count++
		}
	}
	return count
}

// CutOff is what to tell the user if EndsBeforeItsPass is true.
const CutOff = "the journal is cut off: its last pass finished the top directory, and has no end in it"

// EndsBeforeItsPass reports whether the journal has lost its end, given the top directory as it is now.
// The journal of a killed pass has no end frame either. But a pass gives its top setgid last, so if
// the top is as the pass was to leave it, the pass went on beyond what is recorded.
func (j *Journal) EndsBeforeItsPass(top perms.Attrs) bool {
	if len(j.Records) == 0 {
		return false
	}
	last := j.Records[len(j.Records)-1]
	if !last.Unended || len(last.Top) == 0 {
		return false
	}
	const setgid = 0o2000
	return top == last.Top[len(last.Top)-1].After && top.Mode&setgid != 0
}
