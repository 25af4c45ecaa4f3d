// Package inventory joins the node's mounts with their pods, claims and
// PersistentVolumes into scopes, and emits the keys of the scopes that change.
//
// Only the mount table says what is mounted. Kubelet's directory for a volume exists, with the
// same mode, before anything is mounted on it, and inotify does not report mounts.
//
// Nothing watches a volume for a driver's chmod after the mount: adding the watch could hang, and
// it would not see a change that is made on the server. Package scope probes the top instead.
package inventory
