package fd

import "encoding/binary"

// nfs4ACL is what the rules need of an NFSv4 ACL.
type nfs4ACL struct {
	// namesSomeone is set if it says more of its own inode than a mode can, or cannot be read.
	namesSomeone bool
	// inheritable is set if it has entries to hand down.
	inheritable bool
	// groupWritesNewFiles is set if it hands down write access for GROUP@.
	groupWritesNewFiles bool
}

// parseNFS4ACL reads the encoding of RFC 7530, section 6.2.1.
func parseNFS4ACL(encoded []byte) (acl nfs4ACL) {
	const (
		countSize  = 4
		headerSize = 16 // type, flags, access mask, length of the name

		allow, deny                                = 0, 1
		fileInherit, directoryInherit, inheritOnly = 0x1, 0x2, 0x8
		writeData                                  = 0x2
	)
	denied := false
	for rest := encoded[min(countSize, len(encoded)):]; len(rest) > 0; {
		if len(rest) < headerSize {
			return nfs4ACL{namesSomeone: true}
		}
		kind, flags, mask := binary.BigEndian.Uint32(rest), binary.BigEndian.Uint32(rest[4:]), binary.BigEndian.Uint32(rest[8:])
		length := int64(binary.BigEndian.Uint32(rest[12:]))
		padded := (length + 3) &^ 3
		rest = rest[headerSize:]
		if int64(len(rest)) < padded {
			return nfs4ACL{namesSomeone: true}
		}
		who := string(rest[:length])
		rest = rest[padded:]

		isModeClass := who == "OWNER@" || who == "GROUP@" || who == "EVERYONE@"
		if flags&inheritOnly == 0 && !isModeClass {
			acl.namesSomeone = true
		}
		if flags&(fileInherit|directoryInherit) != 0 {
			acl.inheritable = true
		}
		// The first entry that matches decides.
		switch {
		case flags&fileInherit == 0, mask&writeData == 0:
		case kind == deny && (who == "GROUP@" || who == "EVERYONE@"):
			denied = true
		case kind == allow && who == "GROUP@" && !denied:
			acl.groupWritesNewFiles = true
		}
	}
	return acl
}
