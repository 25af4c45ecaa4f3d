// Package hardened tests the shipped manifest and the kubectl plugin under enforcing SELinux,
// in a QEMU guest, and with pods in user namespaces. "make test-hardened" runs it.
package hardened
