package policy

import (
	"fmt"
	"maps"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// object is a claim or a volume, as kubectl takes it. The API allows nothing in
// its name, or in an annotation's, that a shell would act on.
type object struct{ kind, name, kubectlArgs string }

func (o object) String() string { return o.kind + " " + o.name }

const claimKind = "claim"

func (o object) annotate(pairs ...string) string {
	return fmt.Sprintf("kubectl annotate %s --overwrite %s", o.kubectlArgs, strings.Join(pairs, " "))
}

func (o object) unannotate(key string) string {
	return fmt.Sprintf("kubectl annotate %s %s-", o.kubectlArgs, key)
}

func (r Request) claimObject() object {
	return object{claimKind, r.Claim.Name, "pvc " + r.Claim.Name + " -n " + r.Claim.Namespace}
}

func (r Request) volumeObject() object {
	return object{"PersistentVolume", r.Volume.Name, "pv " + r.Volume.Name}
}

// annotation is one that a remedy sets. Its name has no suffix.
type annotation struct{ name, value string }

func rescanNow() annotation { return annotation{AnnotationRescan, "$(date +%s)"} }

// place returns the object on which an annotation would count, and its key for this scope alone.
func (r Request) place(a annotation) (on object, key string) {
	onVolume := r.onVolume()
	needsVolume := !r.CountsOnClaim(a.name)
	switch key = r.key(a.name); a.name {
	case AnnotationEnabled:
		needsVolume = needsVolume || onVolume.enabled != nil
	case AnnotationGroup:
		needsVolume = needsVolume || onVolume.group != nil
	case AnnotationOwner:
		needsVolume = needsVolume || onVolume.owner != nil || a.value != ownerOfPod().value || r.driverForbidsGroup()
	case AnnotationACL:
		needsVolume = needsVolume || onVolume.acl != nil
	case AnnotationMaintain:
		needsVolume = needsVolume || onVolume.maintain != nil
	case AnnotationRule:
		needsVolume = needsVolume || onVolume.rule != nil
	case AnnotationRescan:
		needsVolume, key = needsVolume || onVolume.rescan != "", a.name
	case cluster.GroupAnnotation:
		needsVolume, key = true, a.name
	default:
		needsVolume = true
	}
	if needsVolume {
		return r.volumeObject(), key
	}
	return r.claimObject(), key
}

func ownerOfPod() annotation { return annotation{AnnotationOwner, config.Owner{OfPod: true}.String()} }

// command returns one line for a shell that sets annotations for this scope alone.
func (r Request) command(annotations ...annotation) string {
	var commands []string
	for _, object := range []object{r.volumeObject(), r.claimObject()} {
		var pairs []string
		for _, a := range annotations {
			if on, key := r.place(a); on == object {
				pairs = append(pairs, key+"="+a.value)
			}
		}
		if pairs != nil {
			commands = append(commands, object.annotate(pairs...))
		}
	}
	return strings.Join(commands, " && ")
}

// set says how to set an annotation. It names it too, for those who keep their objects in Git.
func (r Request) set(name, value string) string {
	on, key := r.place(annotation{name, value})
	return fmt.Sprintf("set the annotation %s: %q on %s (`%s`)", key, value, on, on.annotate(key+"="+value))
}

// with returns the request as it would be once annotations are set.
func (r Request) with(annotations ...annotation) Request {
	claim, volume := *r.Claim, *r.Volume
	for _, a := range annotations {
		on, key := r.place(a)
		if key == cluster.GroupAnnotation { // It is kubelet's, and no decision turns on it.
			continue
		}
		all := &volume.Annotations
		if on.kind == claimKind {
			all = &claim.Annotations
		}
		changed := map[string]string{}
		maps.Copy(changed, *all)
		changed[key], *all = a.value, changed
	}
	r.Claim, r.Volume = &claim, &volume
	return r
}

// DisableCommand returns the command that switches the agent off for the scope.
func (r Request) DisableCommand() string {
	return r.claimObject().annotate(r.key(AnnotationEnabled) + "=false")
}

// RescanCommand returns the command that asks for one more pass over the claim.
func (r Request) RescanCommand() string { return r.command(rescanNow()) }

// PluginRescan returns the plugin's shorter way to ask for it. It is empty where only an
// admin can ask, as for a static volume, and RescanCommand shows on which object.
func (r Request) PluginRescan() string {
	if !r.CountsOnClaim(AnnotationRescan) {
		return ""
	}
	return fmt.Sprintf("kubectl rwx-fsgroup rescan %s -n %s", r.Claim.Name, r.Claim.Namespace)
}

// ExplainAdvice is a last sentence that offers the plugin's explain for a pod of the claim's namespace.
func (r Request) ExplainAdvice(pod string) string {
	return fmt.Sprintf(" To see why a pod cannot access a file: kubectl rwx-fsgroup explain %s PATH -n %s", pod, r.Claim.Namespace)
}

// SetAndRescanCommand returns the command that sets an annotation for the scope, and asks for a pass under it.
func (r Request) SetAndRescanCommand(name, value string) string {
	return r.command(annotation{name, value}, rescanNow())
}

// JoinGroup says how a pod gets into a group, or is empty if it is in it already.
func (r Request) JoinGroup(group uint32) string {
	if r.inGroup(group) {
		return ""
	}
	how := fmt.Sprintf("add %d to the pod's securityContext.supplementalGroups, and recreate the pod", group)
	if r.Volume.ExtraGroup != nil || r.SubPath != "" {
		return how + ". This gives it write access too"
	}
	return how + ". Or, for every pod that mounts the volume, " + r.set(cluster.GroupAnnotation, fmt.Sprint(group)) +
		", which takes effect on a node once no pod there mounts the volume. Either gives write access too"
}

// ShellWord quotes a tenant's text for a command that may be pasted. It returns
// false for text that no quoting keeps harmless in a message.
func ShellWord(word string) (string, bool) {
	if strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./@") == "" {
		return word, true
	}
	return "'" + word + "'", text.Printable(word) == word && !strings.ContainsAny(word, "'`\\")
}
