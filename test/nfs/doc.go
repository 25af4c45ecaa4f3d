// Package nfs tests the pass on the kernel's own NFS client and server, in a QEMU
// guest whose kernel lacks fchmodat2. Run it with "make test-nfs".
package nfs
