package policy

import (
	"fmt"
	"maps"
	"slices"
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
	key = a.name
	if a.name != AnnotationRescan && a.name != cluster.GroupAnnotation {
		key = r.key(a.name)
	}
	if r.needsVolume(a) {
		return r.volumeObject(), key
	}
	return r.claimObject(), key
}

// needsVolume reports whether an annotation would have no effect on the claim.
func (r Request) needsVolume(a annotation) bool {
	switch {
	case a.name == cluster.GroupAnnotation, a.name == AnnotationActAsOwner:
		return true
	case a.name == AnnotationOwner && (a != ownerOfPod() || r.driverForbidsGroup()):
		return true
	default:
		return !r.CountsOnClaim(a.name) || r.onVolume().sets(a.name)
	}
}

func pinTo(group uint32) annotation { return annotation{AnnotationGroup, fmt.Sprint(group)} }

func ownerOfPod() annotation { return annotation{AnnotationOwner, config.Owner{OfPod: true}.String()} }

// command returns one line for a shell that sets annotations for this scope alone.
func (r Request) command(annotations ...annotation) string {
	var commands []string
	needsAdmin := slices.ContainsFunc(annotations, r.needsVolume)
	for _, object := range []object{r.volumeObject(), r.claimObject()} {
		var pairs []string
		for _, a := range annotations {
			on, key := r.place(a)
			if needsAdmin && a.name != AnnotationRescan { // On the volume, rescan would hide the claim's for good.
				on = r.volumeObject()
			}
			if on == object {
				pairs = append(pairs, key+"="+a.value)
			}
		}
		if pairs != nil {
			commands = append(commands, object.annotate(pairs...))
		}
	}
	return strings.Join(commands, " && ")
}

// set says how to set an annotation.
func (r Request) set(name, value string) string {
	return "run `" + r.command(annotation{name, value}) + "`"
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
		changed[key] = a.value
		*all = changed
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

// ShellWord quotes a tenant's text for a command that may be pasted. It returns
// false for text that no quoting keeps harmless in a message.
func ShellWord(word string) (string, bool) {
	if strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./@") == "" {
		return word, true
	}
	return "'" + word + "'", text.Printable(word) == word && !strings.ContainsAny(word, "'`\\")
}
