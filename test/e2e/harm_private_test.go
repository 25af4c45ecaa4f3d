//go:build linux && e2e

package e2e

import (
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// sshd is the judge here: it refuses keys and chroots that a group may use.
func TestSSHServersKeepWorking(t *testing.T) {
	t.Parallel()
	image := harness.New(t).LoadPrograms()
	asRoot := func(pod *corev1.Pod) {
		harness.AsRoot(pod)
		pod.Spec.Containers[0].Image = image
	}
	t.Run("host key", func(t *testing.T) { rootsHostKeyStaysPrivate(t, asRoot) })
	t.Run("chroot", func(t *testing.T) { sftpChrootStaysClosed(t, asRoot) })
}

const (
	// sshSetup lets ann in with /id, and makes the host key that the container's own sshd uses.
	sshSetup = `ssh-keygen -qt ed25519 -N '' -f /id; ssh-keygen -qt ed25519 -N '' -f /host_key
printf '%s\n' 'AuthorizedKeysFile /id.pub' 'PidFile none' 'ListenAddress 127.0.0.1' 'Subsystem sftp internal-sftp' >/sshd_config
printf '%s\n' 'User ann' 'IdentityFile /id' 'BatchMode yes' 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' >/ssh_config
`
	startSSHD = "/usr/sbin/sshd -f /sshd_config -E /sshd.log "
	// sshd listens only after it has gone into the background.
	awaitSSHD = "\nuntil netstat -ltn | grep -q ':22 '; do sleep 0.1; done\n"
)

// As in go-gitea/gitea#15024.
func rootsHostKeyStaysPrivate(t *testing.T, asRoot func(*corev1.Pod)) {
	t.Parallel()
	a := newAdmin(t)
	data := a.Volume(harness.VolumeSpec{Name: "data", Tree: []string{"/ 0755 0:0", "ssh/ 0700 0:0", "repos/ 0755 0:0"}})
	a.starts(harness.PodSpec{Exit: true, Edit: asRoot, Script: "ssh-keygen -qt ed25519 -N '' -f /data/ssh/host_key"}, data)

	server := a.starts(harness.PodSpec{FSGroup: 1000, Edit: asRoot, Script: sshSetup}, data)

	const push = "ssh -F /ssh_config 127.0.0.1 touch /data/repos/pushed"
	server.Can(startSSHD + "-h /data/ssh/host_key" + awaitSSHD)
	server.Cannot(push)

	t.Log("The sessions of sshd drop to a user, who needs the pin")
	a.pastes(server.AwaitEvent("RunsAsRoot"))
	a.sees(server.AwaitEvent("Fixed").Message, "1 skipped")
	data.AwaitLeft("private", "ssh")
	server.Can(push)
	data.WantTree("/ 2775 0:1000", "repos 2775 0:1000", "repos/pushed 0644 1000:1000", "ssh 0700 0:0", "ssh/host_key 0600 0:0", "ssh/host_key.pub 0644 0:0")

	t.Log("The rule Kubelet opens the key, which sshd then refuses")
	data.AnnotatePV(policy.AnnotationRule, "Kubelet")
	data.AnnotatePV(policy.AnnotationRescan, "1") // On the claim, it could overtake the rule.
	data.AwaitStat("ssh/host_key", "0660 0:1000")
	if _, err := server.Exec("/usr/sbin/sshd -t -f /sshd_config -h /data/ssh/host_key"); err == nil || !strings.Contains(err.Error(), "too open") {
		t.Errorf("want sshd to refuse the key; got %v", err)
	}
}

// As in emberstack/docker-sftp#137.
func sftpChrootStaysClosed(t *testing.T, asRoot func(*corev1.Pod)) {
	t.Parallel()
	a := newAdmin(t)
	const upload = "echo 'put /id.pub /upload/note' | sftp -F /ssh_config -b - 127.0.0.1"
	tree := []string{"/ 0755 0:0", "upload/ 0755 1000:1000"}
	volumes := a.Volumes(harness.VolumeSpec{Name: "data", Tree: tree}, harness.VolumeSpec{Name: "empty"})
	data, empty := volumes[0], volumes[1]
	server := a.starts(harness.PodSpec{
		Node: "node2", FSGroup: 1000, ChangePolicy: corev1.FSGroupChangeAlways, Edit: asRoot,
		Script: sshSetup + startSSHD + "-h /host_key -o ChrootDirectory=/data" + awaitSSHD,
	}, volumes...)
	told := server.AwaitEventAbout("RunsAsRoot", data)
	server.AwaitState(data, policy.RunsAsRoot)
	empty.AwaitTree("/ 2770 0:1000")
	data.WantTree(tree...)
	server.Can(upload)
	if events := server.Events().About(data); len(events) != 1 || told.Type != corev1.EventTypeNormal {
		t.Errorf("want one Normal Event; got %s", events)
	}

	t.Log("A top that the group can write to is what sshd refuses")
	server.Can("chmod 775 /data; if " + upload + "; then exit 1; fi; grep 'bad ownership or modes for chroot' /sshd.log")
}

// askForProbe changes the claim, to no effect. That saves the wait for the next routine probe.
func askForProbe(v *harness.Volume) { v.AnnotateClaim(policy.AnnotationEnabled, "true") }

func TestEmptySSHDirectoryAsASubPathStaysPrivate(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	homes := c.Volume(harness.VolumeSpec{Tree: []string{"/ 0755 0:0", "bob 0755 1000:1000", "bob/.ssh/ 0700 1000:1000"}})

	pod := c.Run(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: []harness.Mount{homes.SubPathAt("bob/.ssh", "/keys")}})

	pod.AwaitState(homes, policy.Private)
	homes.WantTree("/ 0755 0:0", "bob 0755 1000:1000", "bob/.ssh 0700 1000:1000")
	pod.Can("touch /keys/authorized_keys")
	pod.WantNoWarning()
}

func TestTopClosedByItsOwnerStaysClosedUntilAPodStarts(t *testing.T) {
	a := newAdmin(t)
	tree := []string{"/ 0755 1000:0", "notes 0644 0:0"}
	volumes := a.Volumes(harness.VolumeSpec{Name: "kept", Tree: tree}, harness.VolumeSpec{Name: "reopened", Tree: tree})
	kept, reopened := volumes[0], volumes[1]
	const closed = "0755 1000:100"
	spec := harness.PodSpec{Node: "node3", User: 1001, FSGroup: 100}
	teammate := a.starts(spec, volumes...)
	owner := a.starts(harness.PodSpec{Node: "node3", User: 1000, FSGroup: 100}, volumes...)
	for _, v := range volumes {
		owner.AwaitState(v, policy.UpToDate)
		// The agent reads the top for this. Until it has done so once after a pod's start, a chmod counts as the driver's.
		askForPreview(a.Cluster, v, "pvc/"+v.Claim, "1")
	}

	owner.Can("chmod 755 /kept /reopened")
	for _, v := range volumes {
		askForProbe(v)
		a.sees(a.awaitsWarning(teammate, v, "Private").Message, "Delete the pod, and create it again")
		v.AwaitRemedy("chmod g+rwx")
	}
	teammate.Cannot("touch /reopened/new")
	owner.Can("chmod g+rwx /reopened")
	teammate.Can("touch /reopened/new")

	t.Log("A restart of the agent is no start of a pod")
	owner.Node.Agent().Restart(syscall.SIGTERM)
	teammate.AwaitState(reopened, policy.UpToDate)
	teammate.AwaitState(kept, policy.Private)
	kept.WantTree("/ "+closed, "notes 0664 0:100")

	spec.Script = ": >/kept/first"
	a.starts(spec, kept)
	teammate.Can("touch /kept/new")
	kept.AwaitPasses(1)
}
