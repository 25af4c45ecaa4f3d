//go:build linux && e2e

package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// PostgreSQL is a judge too: it refuses a TLS key that a group can write to.
func TestWhatWasClosedStaysClosedUntilAPinAsksForIt(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	const tls = "-D /data/pg -c ssl=on -c ssl_cert_file=/data/tls.crt -c ssl_key_file=/data/tls.key -c unix_socket_directories="
	data := a.Volume(harness.VolumeSpec{Name: "data", Annotations: switchedOff(), Tree: []string{
		"/ 0755 0:0", "readme 0644 0:0", "tls.crt 0644 0:0", "tls.key 0640 0:0", "secrets 0750 0:0", "secrets/token 0644 0:0",
		"ann 0750 1000:1000", "ann/notes 0644 1000:1000", ".env 0640 1000:1000", "not-for-team 0604 1000:100",
		"bob 0711 1002:1002", "bob/notes 0644 1002:1002", "mysql 0750 999:999", "mysql/ibdata1 0640 999:999", "pg/ 0750 999:999",
		"carol 0700 1003:1003", "carol/store.js 0644 1003:1003", "project/ 0755 1003:1003",
		"dan 0755 1004:1004", "dan/.bashrc 0644 1004:1004",
	}})
	data.Shell("ln carol/store.js project/index.js")
	a.Must(writeKeyPair(filepath.Join(data.Dir, "tls.crt"), filepath.Join(data.Dir, "tls.key")))
	withPrograms := a.WithPrograms()
	database := a.starts(harness.PodSpec{
		Node: "node1", User: 999, FSGroup: 100, Script: "initdb --no-sync --allow-group-access --auth=trust -D /data/pg",
		Edit: func(pod *corev1.Pod) {
			withPrograms(pod)
			harness.InGroups(0)(pod) // For the key.
		},
	}, data)

	data.AnnotateClaim(policy.AnnotationEnabled, "")
	database.AwaitEvent("Fixed")

	teammate := a.starts(harness.PodSpec{Node: "node2", User: 1001, FSGroup: 100, Script: "echo more >>/data/readme; touch /data/project/new"}, data)
	reads := []string{"cat tls.key", "cat secrets/token", "cat ann/notes", "cat .env", "cat not-for-team", "ls bob", "cat mysql/ibdata1"}
	neverAllowed := []string{"ls pg", "ls carol", "echo more >>project/index.js", "echo more >>dan/.bashrc", "mkdir dan/.ssh"}
	wantAllDenied(teammate, reads...)
	wantAllDenied(teammate, "echo more >>bob/notes", "touch ann/new", "echo more >>.env")
	wantAllDenied(teammate, neverAllowed...)
	database.Can("postgres " + tls + " >/dev/shm/log 2>&1 &")
	eventuallyCan(a.Cluster, database, "psql 'host=127.0.0.1 sslmode=require' -c 'select 1' || { cat /dev/shm/log >&2; exit 1; }")

	t.Log("The pin that the Event offers takes what is closed, and no home, database or hard link")
	a.pastes(a.awaitsWarning(teammate, data, "NoAccess"))
	data.AwaitRecord("to have the pin's pass", func(s record.Status) bool {
		return s.Completed != nil && s.Completed.Values != nil && s.Completed.Values.Group == "100"
	})
	teammate.Can("cd /data; " + strings.Join(reads, "; "))
	wantAllDenied(teammate, neverAllowed...)
	database.Can("psql -h 127.0.0.1 -c 'select pg_reload_conf()'")
	eventuallyCan(a.Cluster, database, "grep 'tls.key.* has group or world access' /dev/shm/log")
}

// wantAllDenied runs each command in the pod's /data, in one exec.
func wantAllDenied(pod *harness.Pod, commands ...string) {
	script := "cd /data"
	for _, command := range commands {
		script += fmt.Sprintf("\n(%[1]s) 2>&1 | grep -q 'Permission denied' || { echo 'not denied: %[1]s' >&2; exit 1; }", command)
	}
	pod.Can(script)
}

// writeKeyPair writes a self-signed certificate and its key. Files that exist keep their owners and modes.
func writeKeyPair(certificatePath, keyPath string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	return errors.Join(certificateErr, keyErr,
		os.WriteFile(certificatePath, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600),
		os.WriteFile(keyPath, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}

func TestClosedTopWithDataStaysClosedAtAPodsStart(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	withTop := func(name, top string) harness.VolumeSpec {
		return harness.VolumeSpec{Name: name, Tree: []string{"/ " + top, "notes 0644 0:0"}}
	}
	volumes := a.Volumes(withTop("roots", "0700 0:0"), withTop("anns", "0750 1000:1000"),
		withTop("opened", "0750 0:0"), withTop("closed-later", "0750 0:0"), withTop("keeps-setgid", "0750 0:0"))
	roots, anns, opened, closedLater, keepsSetgid := volumes[0], volumes[1], volumes[2], volumes[3], volumes[4]
	first := mountOn(a.Cluster, "node1", closedLater, keepsSetgid)
	closedLater.AwaitReady()
	keepsSetgid.AwaitReady()
	first.Delete()
	closedLater.Seed("/ 0700 0:100")
	keepsSetgid.Seed("/ 2700 0:100") // As GNU's chmod 700 leaves it.

	pod := a.starts(harness.PodSpec{Node: "node3", User: 1001, FSGroup: 100}, volumes...)

	pod.AwaitEventAbout("Fixed", opened)
	pod.Can("echo more >>/opened/notes")
	for v, reason := range map[*harness.Volume]string{roots: "Private", closedLater: "Private", keepsSetgid: "Private", anns: "GroupConflict"} {
		a.awaitsWarning(pod, v, reason)
		pod.Cannot("cat /" + v.Claim + "/notes")
	}

	t.Log("The Warning's command opens root's top")
	for _, v := range []*harness.Volume{roots, closedLater} {
		a.pastes(a.awaitsWarning(pod, v, "Private"))
		eventuallyCan(a.Cluster, pod, "echo more >>/"+v.Claim+"/notes; touch /"+v.Claim+"/new")
	}
}

// As in piraeusdatastore/linstor-csi#456.
func TestDuAndTarGetPastAnEmptyLostAndFound(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	const lostFound = "lost+found/ 0700 0:0"
	volumes := a.Volumes(
		harness.VolumeSpec{Name: "new", Tree: []string{lostFound}},
		harness.VolumeSpec{Name: "used", Tree: []string{lostFound, "notes 0644 0:0"}},
		harness.VolumeSpec{Name: "repaired", Tree: []string{lostFound, "lost+found/#12 0644 7:7"}})

	pod := a.starts(harness.PodSpec{Node: "node3", FSGroup: 100, Edit: a.WithPrograms()}, volumes...)

	for _, v := range volumes {
		pod.AwaitEventAbout("Fixed", v)
	}
	pod.Can("du /new /used; /usr/bin/tar cf /dev/shm/backup /new /used")
	pod.Cannot("ls /repaired/lost+found")
}
