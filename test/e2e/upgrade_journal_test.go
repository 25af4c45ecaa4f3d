//go:build linux && e2e

package e2e

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// rewriteJournalInVersion1 gives a node's only journal the format of the release before the last. The last
// writes only version 2, but its nodes may still hold such files. docs/internals/journal.md has the format.
func rewriteJournalInVersion1(a admin, node harness.Node) {
	paths, err := filepath.Glob(node.Path("/var/lib/rwx-fsgroup/journals/*.journal"))
	a.Must(errors.Join(err, harness.Unless(len(paths) == 1, "want one journal on %s; got %q", node.Name, paths)))
	info, err := os.Stat(paths[0])
	a.Must(err)
	written, err := journal.Open(a.t.Context(), paths[0])
	a.Must(err)
	var records []byte
	var previous perms.Change
	for change, err := range written.Changes() {
		a.Must(err)
		records, previous = appendVersion1Record(records, change, previous), change
	}
	written.Close()

	var packed bytes.Buffer
	zip, err := flate.NewWriter(&packed, flate.BestSpeed)
	a.Must(err)
	_, err = zip.Write(records)
	a.Must(errors.Join(err, zip.Flush()))
	file := appendFrame([]byte("rwx-undo\x01"), 'B', binary.AppendVarint(nil, info.ModTime().Unix()))
	file = appendFrame(file, 'C', packed.Bytes()[:packed.Len()-4])
	file = appendFrame(file, 'E', nil)
	a.Must(errors.Join(os.WriteFile(paths[0], file, 0o600), os.Chtimes(paths[0], info.ModTime(), info.ModTime())))
}

// appendVersion1Record is for a file or directory. It leaves the birth time unknown.
func appendVersion1Record(out []byte, change, previous perms.Change) []byte {
	const isDir, hasOwners, hasModes = 1, 1 << 3, 1 << 4
	flags := byte(hasOwners | hasModes)
	if change.Type.IsDir() {
		flags |= isDir
	}
	out = append(append(append(out, flags, 0), change.Path...), 0)
	out = binary.AppendVarint(out, int64(change.Inode-previous.Inode))
	before, after := change.Before, change.After
	for _, number := range []uint32{before.UID, before.GID, after.GID, uint32(before.Mode), uint32(after.Mode)} {
		out = binary.AppendUvarint(out, uint64(number))
	}
	return out
}

func appendFrame(file []byte, kind byte, payload []byte) []byte {
	offset := len(file)
	file = binary.LittleEndian.AppendUint32(file, uint32(len(payload))<<8|uint32(kind))
	file = binary.LittleEndian.AppendUint16(file, uint16(crc32.ChecksumIEEE(file[offset:])))
	return binary.LittleEndian.AppendUint32(append(file, payload...), crc32.Update(uint32(offset), crc32.IEEETable, payload))
}
