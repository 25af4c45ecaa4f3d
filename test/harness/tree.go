//go:build linux

package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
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
	for _, line := range lines {
		parts := notation.FindStringSubmatch(line)
		if parts == nil {
			v.c.t.Fatalf("%q is not \"PATH MODE UID:GID\"", line)
		}
		name, path := parts[1], filepath.Join(v.Dir, parts[1])
		mode, _ := strconv.ParseUint(parts[2], 8, 12)
		uid, _ := strconv.Atoi(parts[4])
		gid, _ := strconv.Atoi(parts[5])
		v.c.Must(os.MkdirAll(filepath.Dir(path), 0o755))
		if target := parts[3]; target != "" {
			v.c.Must(errors.Join(os.Symlink(target, path), os.Lchown(path, uid, gid)))
			continue
		}
		switch _, err := os.Lstat(path); {
		case err == nil:
		case strings.HasSuffix(name, "/") || slices.ContainsFunc(lines, func(other string) bool { return strings.HasPrefix(other, name+"/") }):
			v.c.Must(os.Mkdir(path, 0o700))
		default:
			v.c.Must(os.WriteFile(path, nil, 0o600))
		}
		v.c.Must(errors.Join(os.Chown(path, uid, gid), unix.Chmod(path, uint32(mode))))
	}
}

// Fill creates that many files, 0644 0:0, a hundred to a directory, 0755 0:0, below dir.
func (v *Volume) Fill(dir string, files int) {
	v.c.t.Helper()
	for i := range files {
		parent := filepath.Join(v.Dir, dir, fmt.Sprintf("d%04d", i/100))
		if i%100 == 0 {
			v.c.Must(os.MkdirAll(parent, 0o755))
		}
		v.c.Must(os.WriteFile(filepath.Join(parent, fmt.Sprintf("f%02d", i%100)), nil, 0o644))
	}
}

// Stat returns one entry's "MODE UID:GID".
func (v *Volume) Stat(name string) string {
	v.c.t.Helper()
	attributes, err := describeEntry(filepath.Join(v.Dir, name))
	v.c.Must(err)
	return attributes
}

// Tree returns every entry in Seed's notation, sorted. Only the root's name ends in a slash.
func (v *Volume) Tree() []string {
	v.c.t.Helper()
	var lines []string
	v.walk(func(name, path string) error {
		attributes, err := describeEntry(path)
		if err == nil {
			lines = append(lines, name+" "+attributes)
		}
		return err
	})
	slices.Sort(lines)
	return lines
}

// ChangeTimes returns every entry's ctime, which any chown or chmod moves.
func (v *Volume) ChangeTimes() map[string]time.Time {
	v.c.t.Helper()
	times := map[string]time.Time{}
	v.walk(func(name, path string) error {
		var stat unix.Stat_t
		err := unix.Lstat(path, &stat)
		times[name] = time.Unix(stat.Ctim.Unix())
		return err
	})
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
		got, err := describeEntry(filepath.Join(v.Dir, name))
		return errors.Join(err, Unless(got == want, "it is %s", got))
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

func (v *Volume) walk(visit func(name, path string) error) {
	v.c.t.Helper()
	v.c.Must(filepath.WalkDir(v.Dir, func(path string, _ fs.DirEntry, err error) error {
		if name := strings.TrimPrefix(path, v.Dir+"/"); err == nil && path == v.Dir {
			err = visit("/", path)
		} else if err == nil {
			err = visit(name, path)
		}
		if errors.Is(err, fs.ErrNotExist) && path != v.Dir {
			return nil // A pod deleted it meanwhile.
		}
		return err
	}))
}

func describeEntry(path string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return "", &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		target, err := os.Readlink(path)
		return fmt.Sprintf("-> %s %d:%d", target, stat.Uid, stat.Gid), err
	}
	return fmt.Sprintf("%04o %d:%d", stat.Mode&0o7777, stat.Uid, stat.Gid), nil
}
