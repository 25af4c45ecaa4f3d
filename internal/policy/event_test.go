package policy

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
)

// verdictsFor returns one verdict of each kind that a pod is told, each with its request.
func verdictsFor(names edit) map[*scene]Verdict {
	all := map[*scene]Verdict{}
	for _, kind := range []edit{func(*scene) {}, static, mode(config.ModeAudit)} {
		for _, edits := range [][]edit{
			{deniedReader}, {deniedWriter, data}, {top(0o2770, 0, 200)}, {top(0o700, 0, 0), data}, {top(0o700, 5, 0), private},
			{policyNone, top(0o755, 0, 0)}, {top(0o2770, 0, 7), onVolume("group", "7")}, {data}, {data, runAs(0)}, {onClaim("group", "x")}, {onClaim("enable", "x")}, {top(0o2770, 65534, 65534)},
		} {
			s := newScene(append(edits, names, kind, runAsGroup(1000))...)
			all[s] = s.decide().Verdict
			if v, warns := s.denied(); warns {
				all[s] = v
			}
		}
		for _, tree := range []string{"f 0640 0:0", "f 0600 0:0", "f 0644 0:0", "g 0644 1000:0, f 0640 5:5"} {
			for _, pod := range []edit{reader, func(*scene) {}} {
				s := finishedScene(pod, names, kind)
				all[s], _ = Judge(s.Request, s.check(strings.Replace(tree, "f", strings.Repeat("é", 200), 1)))
			}
		}
	}
	return all
}

func TestAnEventHasItsRemedyWholeInFourHundredCharacters(t *testing.T) {
	named := func(namespace, claim, path string) edit {
		return func(s *scene) {
			s.Claim.Namespace, s.Claim.Name, s.Pod.Mounts[0].Claim, s.SubPath = namespace, claim, claim, path
			s.Volume.Name = "pvc-0a1b2c3d-0000-4000-8000-000000000000"
		}
	}
	for name, c := range map[string]struct {
		names                 edit
		keepsRemedy, keepsAll bool
	}{
		"usual":   {named("team-a", "datasets", ""), true, true},
		"long":    {named("machine-learning-platform", "workspace-jupyter-notebook-0", "homes/ann"), true, false},
		"longest": {named(strings.Repeat("n", 63), strings.Repeat("c", 253), strings.Repeat("é", 300)), false, false},
	} {
		for s, v := range verdictsFor(c.names) {
			message := s.EventMessage(v)
			hasRemedy := strings.HasSuffix(message, v.Remedy)
			// Consent and the mode Audit each add a sentence.
			plain := !s.Static() && s.Mode() != config.ModeAudit
			switch {
			case utf8.RuneCountInString(message) > MaxEventMessage, !utf8.ValidString(message):
				t.Errorf("%s: too long, or broken: %s", name, message)
			case !hasRemedy && (c.keepsAll || c.keepsRemedy && plain || !strings.HasSuffix(message, "vown -o yaml).")):
				t.Errorf("%s: the remedy is missing: %s\n%s", name, message, v.Remedy)
			case c.keepsAll && plain && !strings.HasPrefix(message, s.Subject()+": "+v.Cause):
				t.Errorf("%s: the cause is cut: %s", name, message)
			}
		}
	}
}
