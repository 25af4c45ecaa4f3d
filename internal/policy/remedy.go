package policy

import (
	"io/fs"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// RemedyKind says what a remedy changes.
type RemedyKind string

// The kinds that change the pod.
const (
	SubPath           RemedyKind = "SubPath"
	Recreate          RemedyKind = "Recreate"
	FSGroup           RemedyKind = "FSGroup"
	SupplementalGroup RemedyKind = "SupplementalGroup"
	RunAsUser         RemedyKind = "RunAsUser"
)

// The kinds that set annotations. VolumeGroup sets kubelet's own, and needs a new pod too.
const (
	Rescan      RemedyKind = "Rescan"
	Consent     RemedyKind = "Consent"
	Maintain    RemedyKind = "Maintain"
	Pin         RemedyKind = "Pin"
	HandOver    RemedyKind = "HandOver"
	Owner       RemedyKind = "Owner"
	KubeletRule RemedyKind = "KubeletRule"
	VolumeGroup RemedyKind = "VolumeGroup"
	Exclude     RemedyKind = "Exclude"
	ActAsOwner  RemedyKind = "ActAsOwner"
)

// TakeOver changes the agent's settings, OnServer those of the storage, and ByHand the files themselves.
const (
	TakeOver RemedyKind = "TakeOver"
	OnServer RemedyKind = "OnServer"
	ByHand   RemedyKind = "ByHand"
)

// Addressee is who has the rights that a remedy takes.
type Addressee string

// A Tenant may edit the pod and the claim, and an Admin the PersistentVolume and the agent's settings.
const (
	Tenant    Addressee = "Tenant"
	Admin     Addressee = "Admin"
	FileOwner Addressee = "FileOwner"
)

// Remedy is one way to let a pod in.
type Remedy struct {
	Kind RemedyKind `json:"kind"`
	For  Addressee  `json:"for"`
	// ID is the group or the user that the kind is about, and Path the subPath.
	ID   uint32 `json:"id,omitempty"`
	Path string `json:"path,omitempty"`
	// Action is a sentence without its full stop. Command carries it out, except for any change to the pod.
	Action  string `json:"action"`
	Command string `json:"command,omitempty"`
	// Effect is whole sentences on what else it opens or takes.
	Effect string `json:"effect,omitempty"`
}

func (r Remedy) String() string {
	if r.Command == "" {
		return strings.TrimSpace(r.Action + ". " + r.Effect)
	}
	return strings.TrimSpace(r.Action + ": `" + r.Command + "`. " + r.Effect)
}

// withRemedies puts remedies into a verdict. One that the verdict has already comes before the first that changes files.
func (v Verdict) withRemedies(remedies []Remedy) Verdict {
	var lines []string
	for _, remedy := range remedies {
		lines = append(lines, remedy.String())
	}
	if v.Remedy != "" && !slices.Contains(lines, v.Remedy) {
		harmless := 0
		for harmless < len(remedies) && remedies[harmless].changesNoFile() {
			harmless++
		}
		lines = slices.Insert(lines, harmless, v.Remedy)
	}
	if len(lines) > 0 {
		v.Remedy, v.More = lines[0], strings.Join(lines[1:], "\n")
	}
	return v
}

func (r Remedy) changesNoFile() bool { return r.Kind == FSGroup || r.Kind == SupplementalGroup }

// Denial is what keeps a pod out, and so what a remedy must cure.
type Denial struct {
	Top Observation
	// TopPath is where a command finds the top, and TopNeeds the bits that the pod must have on it.
	TopPath  string
	TopNeeds perms.Mode
	// Entries is empty if the top itself denies the pod.
	Entries []Entry
	// NothingElse says that the pod can use no other entry, so that it loses nothing as another user.
	NothingElse bool
	// Ownership says that the pod's program must also own the entries or, if there are none, the top.
	Ownership bool

	// ofAnyContainer counts containers whose user is not known too, and takes them not to be root.
	ofAnyContainer bool
}

// DenialByTop is that of a pod which cannot do in the top what it mounts the scope for.
func (r Request) DenialByTop(top Observation) Denial { return Denial{Top: top, TopNeeds: r.needs()} }

// Entry is a file or directory below the top, and the bits that the pod must have on it.
type Entry struct {
	Path string
	Type fs.FileMode
	perms.Attrs
	ExtendedACL bool
	Export      perms.Export
	Needs       perms.Mode
	// After returns what a pass would make of it.
	After func(perms.Target) perms.Attrs
}

func (e Entry) needing(bits perms.Mode) Entry {
	e.Needs = bits
	return e
}

// first returns the entry that messages are about, which may be the top.
func (d Denial) first() Entry {
	if len(d.Entries) > 0 {
		return d.Entries[0]
	}
	return Entry{Path: d.TopPath, Type: fs.ModeDir, Attrs: d.Top.Attrs, ExtendedACL: d.Top.ExtendedACL, Export: d.Top.Export, Needs: d.TopNeeds}
}

// isSquashed reports whether the server lets only their owners change the top or one of the entries.
func (d Denial) isSquashed() bool {
	return d.Top.Export == perms.ExportSquashesRoot || slices.ContainsFunc(d.Entries, func(e Entry) bool { return e.Export == perms.ExportSquashesRoot })
}

// remedySearch is the search for what cures one denial.
type remedySearch struct {
	Request
	denial Denial
}

// Remedies applies each candidate to the facts, and returns those that then let the pod in.
// First is what the tenant can do and widens least. There is always one, if only by hand.
func (r Request) Remedies(d Denial) []Remedy {
	// If no container is certain to be denied, the denial is of one whose user is not known.
	d.ofAnyContainer = r.isLetIn(d)
	s := remedySearch{r, d}

	if setting, decidesOnOwners := r.OwnerSetting(); decidesOnOwners {
		changesFiles := func(c candidate) bool { return c.newPod == nil || c.annotations != nil }
		newPods := slices.DeleteFunc(s.ordinaryCandidates(), changesFiles)
		return slices.Concat(s.working(newPods), []Remedy{setting}, s.working(s.asItsOwner()))
	}
	server := serverRemedy(d.first())
	// If a rescan is enough, any other remedy would open more for nothing.
	if rescan := s.working([]candidate{unchanged()}); len(rescan) > 0 && len(d.Entries) > 0 {
		return slices.Concat(rescan, s.working(s.maintaining()), server)
	}
	var tenants, admins []Remedy
	for _, remedy := range s.working(s.ordinaryCandidates()) {
		if remedy.For == Tenant {
			tenants = append(tenants, remedy)
		} else {
			admins = append(admins, remedy)
		}
	}
	ownerByID := s.working(s.ownerByID())
	byHand := []Remedy{s.byHand()}
	openAll := s.working([]candidate{kubeletRule()})
	if d.first().UID == 0 { // Root owns it, so there is no user to run as or to ask.
		return slices.Concat(tenants, admins, ownerByID, server, byHand, openAll)
	}
	return slices.Concat(tenants, admins, s.working(s.asItsOwner()), byHand, ownerByID, server, openAll)
}

// working tries candidates, and returns the first of each kind that works.
func (s remedySearch) working(candidates []candidate) (remedies []Remedy) {
	for _, c := range candidates {
		if slices.ContainsFunc(remedies, func(found Remedy) bool { return found.Kind == c.kind }) {
			continue
		}
		if t, works := s.try(c); works {
			remedies = append(remedies, s.remedyOf(c, t))
		}
	}
	return remedies
}

// remedyOf words a candidate, with the extra steps that it needs.
func (r Request) remedyOf(c candidate, t extraSteps) Remedy {
	annotations := t.annotations(c)
	remedy := Remedy{Kind: c.kind, For: Tenant, ID: c.id, Action: c.action, Command: r.command(annotations...), Effect: c.effect}
	if t.byPlugin {
		remedy.Command = r.PluginRescan()
	}
	switch {
	case c.kind == Rescan && t.actsAsOwner:
		remedy.Kind, remedy.Action = ActAsOwner, "have the agent act as each file's owner"
	case c.kind == Rescan && !t.walks():
		remedy.Kind, remedy.Action = Consent, "give the agent consent"
	case c.kind == Rescan, c.annotations != nil:
	case t.walks():
		remedy.Action += ", then ask for a rescan"
	case t.consents:
		remedy.Action += ", then give the agent consent"
	}
	if t.consents {
		remedy.Effect += " Users outside the cluster may lose access."
	}
	if t.actsAsOwner {
		remedy.Effect += " This goes round the server's root squash."
	}
	if t.endsAudit {
		remedy.Effect += " An admin must also end the agent's Audit mode."
	}
	if c.kind == TakeOver || slices.ContainsFunc(annotations, r.needsVolume) {
		remedy.For, remedy.Action = Admin, "as an admin, "+remedy.Action
	}
	remedy.Action = strings.ToUpper(remedy.Action[:1]) + remedy.Action[1:]
	remedy.Effect = strings.TrimSpace(remedy.Effect)
	return remedy
}
