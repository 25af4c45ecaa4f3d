//go:build linux

package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Seed creates entries, or sets the mode and owner of those that exist:
//
//	/ 0755 0:0                  the volume's root
//	ann 0755 1000:1000          a directory, since another line is below it
//	ann/notes.txt 0644 1000:0   a file
//	logs/ 2770 0:100            an empty directory
//	latest -> logs 0:0          a symlink
//
// Parents that no line names are made 0755 0:0.
func (v *Volume) Seed(lines ...string) {
	v.c.t.Helper()
	notation := regexp.MustCompile(`(?s)^(.+?) (?:([0-7]{3,4})|-> (.+)) (\d+):(\d+)$`)
	entries := make([]entry, len(lines))
	for i, line := range lines {
		parts := notation.FindStringSubmatch(line)
		if parts == nil {
			v.c.t.Fatalf("%q is not \"PATH MODE UID:GID\"", line)
		}
		e := entry{name: parts[1], target: parts[3]}
		mode, _ := strconv.ParseUint(parts[2], 8, 12)
		e.mode = uint32(mode)
		e.uid, _ = strconv.Atoi(parts[4])
		e.gid, _ = strconv.Atoi(parts[5])
		e.isDir = strings.HasSuffix(e.name, "/") || slices.ContainsFunc(lines, func(other string) bool { return strings.HasPrefix(other, e.name+"/") })
		entries[i] = e
	}
	v.c.Must(v.files().put(entries))
}

// Shell runs a bash script as root in the volume's root, on the server's side, and returns its output.
func (v *Volume) Shell(script string) string {
	v.c.t.Helper()
	out, err := v.files().shell(script)
	v.c.Must(err)
	return out
}

// Fill creates that many files, 0644 0:0, a hundred to a directory, 0755 0:0, below dir.
func (v *Volume) Fill(dir string, files int) {
	v.c.t.Helper()
	if v.inGuest != nil {
		v.Shell(fmt.Sprintf(`for ((i = 0; i < %d; i++)); do
			printf -v file './%%s/d%%04d/f%%02d' %s $((i / 100)) $((i %% 100))
			((i %% 100)) || mkdir -p "${file%%/*}"
			: >"$file"
		done`, files, quote(dir)))
		return
	}
	for i := range files {
		parent := filepath.Join(v.Dir, dir, fmt.Sprintf("d%04d", i/100))
		if i%100 == 0 {
			v.c.Must(os.MkdirAll(parent, 0o755))
		}
		v.c.Must(os.WriteFile(filepath.Join(parent, fmt.Sprintf("f%02d", i%100)), nil, 0o644))
	}
}

// FillFinished is Fill below a directory with setgid: the entries get its group, and the modes 0664 and 2775.
func (v *Volume) FillFinished(dir string, files int) {
	v.c.t.Helper()
	const directoriesInOneShell = 50 // On CephFS, many more would outlast its patience.
	directories := files / 100
	for first := 0; first < directories; first += directoriesInOneShell {
		v.Shell(fmt.Sprintf(`umask 002; mkdir -p ./%[1]s/%[2]s; for file in ./%[1]s/%[2]s/f{00..99}; do : >"$file"; done`,
			quote(dir), fmt.Sprintf("d{%04d..%04d}", first, min(first+directoriesInOneShell, directories)-1)))
	}
}

// Stat returns one entry's "MODE UID:GID".
func (v *Volume) Stat(name string) string {
	v.c.t.Helper()
	e, err := v.files().stat(name)
	v.c.Must(err)
	return e.attributes()
}

// Tree returns every entry in Seed's notation, sorted. Only the root's name ends in a slash.
func (v *Volume) Tree() []string {
	v.c.t.Helper()
	var lines []string
	for _, e := range v.entries() {
		lines = append(lines, e.name+" "+e.attributes())
	}
	slices.Sort(lines)
	return lines
}

// ChangeTimes returns every entry's ctime, which any chown or chmod moves.
func (v *Volume) ChangeTimes() map[string]time.Time {
	v.c.t.Helper()
	times := map[string]time.Time{}
	for _, e := range v.entries() {
		times[e.name] = e.changed
	}
	return times
}

// WantTree fails the test unless the volume holds exactly these entries now.
func (v *Volume) WantTree(want ...string) {
	v.c.t.Helper()
	if err := v.diff(want); err != nil {
		v.c.t.Errorf("claim %s: %v", v.Claim, err)
	}
}

// AwaitTree waits until the volume holds exactly these entries.
func (v *Volume) AwaitTree(want ...string) {
	v.c.t.Helper()
	v.c.Eventually("the tree of "+v.Claim, func() error { return v.diff(want) })
}

// AwaitStat waits until one entry has this "MODE UID:GID".
func (v *Volume) AwaitStat(name, want string) {
	v.c.t.Helper()
	v.c.Eventually(fmt.Sprintf("%s of %s to be %s", name, v.Claim, want), func() error {
		got, err := v.files().stat(name)
		return errors.Join(err, Unless(got.attributes() == want, "it is %s", got.attributes()))
	})
}

func (v *Volume) diff(want []string) error {
	const mostLines = 30
	v.c.t.Helper()
	missing := map[string]bool{}
	for _, line := range want {
		missing[line[:1]+strings.Replace(line[1:], "/ ", " ", 1)] = true
	}
	var differences []string
	for _, line := range v.Tree() {
		if !missing[line] {
			differences = append(differences, line+"\t(got)")
		}
		delete(missing, line)
	}
	for line := range missing {
		differences = append(differences, line+"\t(want)")
	}
	slices.Sort(differences)
	return Unless(differences == nil, "%d lines differ:\n%s", len(differences), strings.Join(differences[:min(len(differences), mostLines)], "\n"))
}

func (v *Volume) entries() []entry {
	v.c.t.Helper()
	entries, err := v.files().list()
	v.c.Must(err)
	return entries
}
