package plugin

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

const none = "<none>"

func readiness(status record.Status) metav1.ConditionStatus {
	if ready := meta.FindStatusCondition(status.Conditions, record.Ready); ready != nil {
		return ready.Status
	}
	return metav1.ConditionUnknown
}

func isReady(status record.Status) bool { return readiness(status) == metav1.ConditionTrue }

func ago(t time.Time) string { return duration.HumanDuration(time.Since(t)) + " ago" }

// stateOf gives the name that `kubectl get vown` does. A Warning keeps its pod's own state, such as UpToDate, beside Drifted.
func stateOf(standing record.Standing) string {
	return string(cmp.Or(standing.Reason, standing.State, none))
}

func groupOf(standing record.Standing) string {
	if standing.Group == nil {
		return none
	}
	return fmt.Sprint(*standing.Group)
}

func scopeName(subPath string) string {
	if subPath == "" {
		return "the whole volume"
	}
	return "subPath " + text.Quote(subPath)
}

// description is text in the manner of kubectl describe. Whatever goes into it stays on its line, as text.
type description struct{ strings.Builder }

func (d *description) line(format string, args ...any) {
	d.WriteString(text.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// field leaves out what is empty.
func (d *description) field(indent, name, value string) {
	if value != "" {
		d.line("%s%-9s %s", indent, name+":", value)
	}
}

func (d *description) standing(indent string, standing record.Standing) {
	d.field(indent, "Cause", standing.Cause)
	d.field(indent, "Remedy", standing.Remedy)
	for _, remedy := range standing.OtherRemedies {
		d.field(indent, "Or", remedy)
	}
	d.field(indent, "Setting", standing.Override)
}

// describeClaim takes the passes that are not undone, as far as the user can read them.
func describeClaim(claim claimRecords, left []history.Step) string {
	var d description
	status := claim.combined()
	d.field("", "Claim", claim.String())
	d.field("", "Ready", string(readiness(status)))
	d.field("", "State", stateOf(status.Standing))
	d.field("", "Group", groupOf(status.Standing))
	d.standing("", status.Standing)
	if len(claim.scopes) > 1 {
		d.line("")
		d.scopes(claim.scopes)
	}
	d.warnings(claim)
	if status.LastPass != nil {
		d.line("")
		d.pass("Last pass", *status.LastPass, false)
	}
	if status.Preview != nil {
		d.line("")
		d.pass("Last dry run", *status.Preview, true)
	}
	if len(left) > 0 {
		d.line("")
		d.line("Passes that are not undone, newest first:")
		for _, step := range left {
			d.line("  %s: %s", describePass(step.Pass), undoability(step))
		}
	}
	for _, hold := range status.Holds {
		d.line("")
		d.line("Undone, and not fixed again until a rescan: %s", scopeName(hold.SubPath))
	}
	return d.String()
}

// warnings has a line for each Warning, and its cause and remedy unless those head the description already.
func (d *description) warnings(claim claimRecords) {
	leading := claim.leadingWarning()
	for _, scope := range claim.scopes {
		for _, warning := range scope.Warnings {
			pod := "Pod"
			if warning.FailedAs != "" {
				pod = "Failed pod"
			}
			d.line("")
			d.line("%s %s on node %s, in %s: %s", pod, warning.Pod, warning.Node, scopeName(scope.SubPath), stateOf(warning.Standing))
			if warning.Cause != leading.Cause || warning.Remedy != leading.Remedy {
				d.standing("  ", warning.Standing)
			}
		}
	}
}

// scopes has a line for each, but not for a whole volume of which nothing is on record.
func (d *description) scopes(records record.Records) {
	d.line("Scopes:")
	for _, scope := range records {
		if scope.SubPath == "" && scope.State == "" {
			continue
		}
		line := fmt.Sprintf("%s: %s, group %s", scopeName(scope.SubPath), stateOf(scope.Standing), groupOf(scope.Standing))
		if pass := scope.LastPass; pass != nil {
			line += fmt.Sprintf(", last pass %s, %d changed", ago(pass.Ended.Time), pass.Changed)
		}
		if !isReady(scope) {
			line += ", not ready"
		}
		d.line("  %s", line)
	}
}

func (d *description) pass(title string, pass record.Pass, dryRun bool) {
	scope := scopeName(pass.SubPath)
	if pass.Scopes > 1 {
		scope = fmt.Sprintf("%d scopes", pass.Scopes)
	}
	if pass.Owner != "" {
		scope += ", for owner " + pass.Owner
	}
	d.line("%s: %s, for group %d, on node %s, %s (took %s)",
		title, scope, pass.Group, pass.Node, ago(pass.Ended.Time), duration.HumanDuration(pass.Ended.Sub(pass.Started.Time)))
	if pass.Message != "" {
		d.line("  %s: %s", pass.Result, pass.Message)
	}
	if dryRun {
		d.count("to change", pass.Changed, pass.Changes)
	} else {
		d.count("changed", pass.Changed, nil)
	}
	d.count("already right", pass.AlreadyRight, nil)
	for _, left := range pass.LeftBy {
		d.count("left: "+left.Cause, left.Count, left.Examples)
	}
	if pass.Failed > 0 {
		d.count("failed", pass.Failed, pass.Failures)
	}
}

func (d *description) count(name string, count int64, examples []string) {
	d.line("  %8d %s", count, name)
	for _, example := range examples {
		d.line("             %s", example)
	}
}
