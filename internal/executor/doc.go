//go:build linux

package executor

// How the nodes share the work:
//
// A scope has one Lease, named for its driver, volume handle and subPath, since two nodes that
// walk together are slower than one. Its holder stops writing 12 s after its last renewal, and
// another node takes over after 15 s. Passes over nested scopes exclude each other, but do not
// queue: one over a volume's root waits for a moment when none of its subPaths is being walked.
//
// An empty scope takes no Lease, which would put an API request before its chown. If two groups
// race for it, the later chown wins. Both nodes probe it again, and the loser's pod gets a
// GroupConflict.
//
// A pass closes its descriptors as soon as its pod is deleted or has ended, so that kubelet can
// unmount. The API tells of that too late if kubelet itself evicts the pod, or if a container has
// restartPolicyRules. Kubelet's first unmount may then fail, and it tries again.
