package policy

import (
	"fmt"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func runAs(user uint32) edit     { return func(s *scene) { s.Pod.Mounts[0].User = &user } }
func runAsGroup(gid uint32) edit { return func(s *scene) { s.Pod.Mounts[0].Group = &gid } }

func sidecar(user uint32) edit {
	return func(s *scene) { s.Pod.Mounts = append(s.Pod.Mounts, cluster.ClaimMount{Claim: "data", User: &user}) }
}

func holding(marker string) edit {
	return func(s *scene) { s.top.HoldsData, s.top.PrivateMarker, s.top.Private = true, marker, s.top.UID != 0 }
}

func ownedByPod(s *scene) { onClaim("owner", "runAsUser")(s) }
func maintained(s *scene) { onClaim("maintain", "true")(s) }
func noUser(s *scene)     { s.Pod.Mounts[0].User = nil }
func reader(s *scene)     { s.Pod.Mounts[0].ReadOnly = true }
func helper(s *scene)     { s.Pod.Helper = true }
func policyNone(s *scene) { s.DriverPolicy = storagev1.NoneFSGroupPolicy }

// outcome is the state and, where a pass could use it, the target.
func (s *scene) outcome() string {
	switch d := s.decide(); {
	case d.State != Fixing && d.State != UpToDate && d.State != WouldFix:
		return string(d.State)
	case d.Target.Validate() != nil:
		return d.Target.Validate().Error()
	case d.Target.Owner != nil && d.Target.Owner.All:
		return fmt.Sprintf("%s: all to %s", d.State, Describe(d.Target))
	default:
		return fmt.Sprintf("%s: %s", d.State, Describe(d.Target))
	}
}

// outcomes holds, for each outcome, the cases that must have it.
type outcomes map[string]map[string][]edit

func (o outcomes) check(t *testing.T) {
	t.Helper()
	for want, cases := range o {
		for name, edits := range cases {
			if s := newScene(edits...); s.outcome() != want {
				t.Errorf("%s: got %s (%s), want %s", name, s.outcome(), s.decide().Cause, want)
			}
		}
	}
}

func TestOwner(t *testing.T) {
	outcomes{
		"Fixing: user 1000 and group 100": {
			"a new volume":                   {ownedByPod},
			"finished for the group":         {ownedByPod, top(0o2770, 0, 100), data, startIsOver},
			"beside a root init container":   {ownedByPod, sidecar(0)},
			"the runAsGroup":                 {ownedByPod, noFSGroup, runAsGroup(100)},
			"the fsGroup before that":        {ownedByPod, runAsGroup(7)},
			"by its suffix":                  {subPath("home/ann"), onClaim("owner.home.ann", "RUNASUSER")},
			"the user's, and never shared":   {ownedByPod, top(0o755, 1000, 0), data},
			"a pin to yet another group":     {ownedByPod, top(0o750, 1000, 7), data, onClaim("group", "100")},
			"static, and begun without data": {onVolume("owner", "runAsUser"), static, top(0o770, 1000, 100), func(s *scene) { s.FoundUntouched = true }},
		},
		"Fixing: user 1000": {
			"no group at all":               {ownedByPod, noFSGroup},
			"a runAsGroup takes no volume":  {ownedByPod, noFSGroup, runAsGroup(7), top(0o2770, 0, 200), data},
			"a database that root restored": {ownedByPod, top(0o700, 0, 0), holding("PG_VERSION")},
			"a subPath into keys":           {ownedByPod, subPath("ann/.ssh")},
			"a rescan of a closed home":     {ownedByPod, top(0o700, 1000, 100), private, rescan},
			"policy None, and on the PV":    {onVolume("owner", "runAsUser"), policyNone},
		},
		"Fixing: all to user 26 and group 100": {"on the PV": {onVolume("owner", "26"), top(0o777, 5, 0), data, noUser}},
		"Fixing: all to user 26": {
			"another user's database":      {onVolume("owner", "26"), top(0o700, 999, 999), private},
			"not another pod's runAsGroup": {onVolume("owner", "26"), noFSGroup, runAsGroup(7)},
		},
		"Fixing: group 100": {
			"another subPath's":       {subPath("home/bob"), onClaim("owner.home.ann", "runAsUser")},
			"no user, but a group":    {ownedByPod, noUser},
			"root":                    {ownedByPod, runAs(0)},
			"another user's top":      {ownedByPod, top(0o777, 5, 0), data},
			"a claim, on a static PV": {ownedByPod, static},
			"a reader, under a pin":   {ownedByPod, reader, onClaim("group", "100")},
		},
		"UpToDate: user 1000 and group 100": {"finished": {ownedByPod, top(0o2770, 1000, 100)}},
		"UpToDate: user 1000": {
			"chmod 700, at the next start": {ownedByPod, top(0o700, 1000, 100)},
			"chmod 755":                    {ownedByPod, top(0o2755, 1000, 100), data},
			"under a pin":                  {ownedByPod, top(0o750, 1000, 100), onClaim("group", "100")},
			"under maintain":               {ownedByPod, maintained, top(0o750, 1000, 100), runAs(7)},
			"under the rule Kubelet":       {ownedByPod, top(0o700, 1000, 5), onVolume("rule", "Kubelet")},
			"the fsGroup has changed":      {ownedByPod, top(0o2750, 1000, 7), data},
			"with ACLs asked for":          {ownedByPod, top(0o700, 1000, 100), onClaim("acl", "true")},
		},
		"Private": {
			"another user's closed home": {ownedByPod, top(0o750, 5, 100)},
			"even under a pin":           {ownedByPod, top(0o700, 5, 100), onClaim("group", "100")},
			"an extended ACL":            {ownedByPod, func(s *scene) { s.top.ExtendedACL = true }},
		},
		"GroupConflict": {"an owner takes no group": {ownedByPod, top(0o2770, 0, 200), data}},
		"NoGroup": {
			"another user's top": {ownedByPod, noFSGroup, runAsGroup(100), top(0o755, 5, 0)},
			"root":               {ownedByPod, noFSGroup, runAs(0), runAsGroup(0)},
		},
		"ReadOnly":     {"a reader claims nothing": {onVolume("owner", "26"), reader}},
		"LeftToDriver": {"policy None, and on the claim": {ownedByPod, policyNone}},
		"NeedsConsent": {"an owner is no consent": {onVolume("owner", "26"), static, data}},
		"InvalidAnnotation": {
			"no user":                        {ownedByPod, noFSGroup, noUser},
			"two users":                      {ownedByPod, noFSGroup, sidecar(7)},
			"root as the owner":              {onVolume("owner", "0")},
			"a name":                         {onVolume("owner", "postgres")},
			"a user ID on the claim":         {onClaim("owner", "26")},
			"on the claim, for a subPath":    {subPath("a/b"), onClaim("owner.a", "26")},
			"on the claim of a static PV":    {static, onClaim("owner", "26")},
			"maintain is neither on nor off": {onClaim("maintain", "yes")},
		},
	}.check(t)
}

func TestMaintain(t *testing.T) {
	finished := top(0o2770, 0, 200)
	outcomes{
		"UpToDate: group 200": {
			"a writer with no fsGroup": {maintained, noFSGroup, finished},
			"by the settings":          {noFSGroup, finished, func(s *scene) { s.Settings.Maintain = true }},
		},
		"Fixing: group 200":            {"its rescan, whatever its runAsGroup": {maintained, noFSGroup, runAsGroup(7), finished, rescan}},
		"Fixing: user 5 and group 200": {"a root Job, for the top's owner": {maintained, ownedByPod, noFSGroup, runAs(0), runAsGroup(0), top(0o2770, 5, 200), rescan}},
		"Fixing: user 5 and group 100": {"a teammate, for the top's owner": {maintained, ownedByPod, top(0o2770, 5, 100), rescan}},
		"Fixing: group 100":            {"a closed top is reopened": {maintained, top(0o755, 0, 100), data, startIsOver}},
		"Private": {
			"but not without maintain": {top(0o755, 0, 100), data, startIsOver},
			"nor a private one":        {maintained, top(0o700, 5, 100), private, startIsOver},
			"nor under owner":          {maintained, ownedByPod, runAs(0), top(0o755, 0, 100), data, startIsOver},
		},
		"NoGroup": {
			"no first pass":             {maintained, noFSGroup, data, rescan},
			"nor the end of one":        {maintained, noFSGroup, top(0o770, 0, 200), data, rescan},
			"nor one for ACLs":          {maintained, noFSGroup, finished, onClaim("acl", "true")},
			"switched off by the claim": {onClaim("maintain", "false"), noFSGroup, finished, func(s *scene) { s.Settings.Maintain = true }},
			"a claim, on a static PV":   {maintained, static, noFSGroup, finished},
		},
		"NeedsConsent":        {"no repair without consent": {onVolume("maintain", "true"), static, noFSGroup, finished, data, rescan}},
		"WouldFix: group 200": {"nor in Audit": {maintained, mode(config.ModeAudit), noFSGroup, finished, rescan}},
	}.check(t)
}

func TestThePluginsPodBringsNothing(t *testing.T) {
	finished := top(0o2770, 0, 200)
	outcomes{
		"UpToDate: group 200": {
			"not its fsGroup":       {helper, finished},
			"not under a hand-over": {helper, finished, onClaim("group", "fsGroup")},
			"not its user":          {helper, finished, ownedByPod},
		},
		"Fixing: group 200":            {"its rescan": {helper, finished, rescan}, "through a read-only volumeMount": {helper, reader, finished, rescan}},
		"Fixing: user 5 and group 200": {"for the owner that the top has": {helper, ownedByPod, top(0o2770, 5, 200), rescan}},
		"WouldFix: group 200":          {"its preview in Audit": {helper, mode(config.ModeAudit), finished, rescan}},
		"WouldFix: group 7":            {"a pin is only previewed": {helper, finished, onClaim("group", "7"), rescan}},
		"WouldFix: all to user 26":     {"and so is an owner": {helper, onVolume("owner", "26"), rescan}},
		"NoGroup":                      {"a new volume": {helper, rescan}, "a new home": {helper, ownedByPod, rescan}},
	}.check(t)
}

func TestAPinIsAppliedForAReader(t *testing.T) {
	pin := onClaim("group", "7")
	outcomes{
		"Fixing: group 7": {"through a writable mount": {reader, pin, data}},
		"ReadOnly": {
			"no pin":             {reader, maintained},
			"a hand-over":        {reader, onClaim("group", "fsGroup")},
			"a read-only mount":  {reader, pin, func(s *scene) { s.MountReadOnly = true }},
			"a read-only volume": {reader, pin, func(s *scene) { s.Volume.ReadOnly = true }},
		},
	}.check(t)
}

func TestOnlyFalseRemovesACLs(t *testing.T) {
	if newScene().decide().Target.RemoveACL || !newScene(onClaim("acl", "false")).decide().Target.RemoveACL {
		t.Error("want RemoveACL for the value false, and not for an annotation that is absent")
	}
	outcomes{"Fixing: group 100": {"one pass": {onClaim("acl", "false"), top(0o2770, 0, 100), func(s *scene) { s.top.OwnACL = 0o770 }}}}.check(t)
}

func TestWhatAFinishedScopeStillLacks(t *testing.T) {
	finished := top(0o2770, 0, 100)
	for want, cases := range map[State]map[string][]edit{
		"": {
			"nothing":                     {finished},
			"root needs no owner":         {finished, ownedByPod, runAs(0)},
			"the top has its owner":       {top(0o2770, 5, 100), ownedByPod, maintained, noUser},
			"the owner of a closed home":  {top(0o700, 1000, 100), ownedByPod, onClaim("group", "7")},
			"a writer that may be root":   {finished, maintained, noFSGroup, noUser},
			"the plugin's pod":            {top(0o2770, 0, 7), helper, onClaim("group", "7"), runAsGroup(1)},
			"a reader that others let in": {top(0o2775, 0, 7), reader, onClaim("group", "7")},
		},
		InvalidAnnotation: {"no single user": {finished, ownedByPod, noUser}},
	} {
		for name, edits := range cases {
			s := newScene(edits...)
			decision := s.decide()
			got, _ := Caveat(s.Request, &s.top)
			if _, denied := s.denied(); denied || decision.State != UpToDate || got.State != want {
				t.Errorf("%s: %s, with %+v; want %q", name, decision.State, got, want)
			}
		}
	}
}

func TestAUserIDMakesBystandersOfTheGroupToo(t *testing.T) {
	teammate := func(s *scene) {
		s.OtherUsers = &OtherUsers{Consumers: cluster.Consumers{{UID: new(uint32(5)), GID: 100}}}
	}
	before, after := perms.Attrs{Mode: 0o600, UID: 5, GID: 100}, perms.Attrs{Mode: 0o600, UID: 26, GID: 100}
	if newScene(teammate, data, onVolume("owner", "26")).losers(before, after) != 1 {
		t.Error("a teammate who has lost a file is not warned")
	}
	if target := newScene(teammate, data, ownedByPod).decide().Target; mayLockOutOthers(target) {
		t.Errorf("runAsUser takes nothing from a teammate: %+v", target)
	}
}

func TestMessagesSayWhichThing(t *testing.T) {
	for want, edits := range map[string][]edit{
		"is private: it contains .ssh.":                 {top(0o755, 5, 0), holding(".ssh")},
		"is private: it contains PG_VERSION.":           {top(0o755, 5, 0), holding("PG_VERSION")},
		"is private: only its owner has access.":        {top(0o700, 5, 0), private},
		"is allowed only on the PersistentVolume":       {onClaim("owner", "26")},
		"(with Helm, the value config.mode) to Fix":     {mode(config.ModeAudit)},
		"(with Helm, the value config.takeOverDrivers)": {policyNone},
		"belongs to user 5, and owner: runAsUser takes": {ownedByPod, noFSGroup, top(0o755, 5, 0)},
	} {
		if got := newScene(edits...).decide(); !strings.Contains(got.Cause+". "+got.Remedy, want) {
			t.Errorf("got %s. %s\nwant %s", got.Cause, got.Remedy, want)
		}
	}
}
