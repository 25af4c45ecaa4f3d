package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// String lays the report out for a terminal.
func (r Report) String() string {
	sections := []string{r.summary()}
	if len(r.Findings) > 0 {
		sections = append(sections, r.findingsTable())
	}
	if reasons := r.reasons(); reasons != "" {
		sections = append(sections, reasons)
	}
	if len(r.Shared) > 0 {
		sections = append(sections, "Shared by pods with different groups:\n"+r.sharedTable())
	}
	if len(r.Exports) > 0 {
		sections = append(sections, "PersistentVolumes that share one export, so that a change to one reaches the pods of the others:\n"+r.exportsTable())
	}
	if len(r.Notes) > 0 {
		sections = append(sections, strings.Join(r.Notes, "\n")+"\n")
	}
	return strings.Join(sections, "\n")
}

func (r Report) summary() string {
	where := "the cluster"
	if r.Namespace != "" {
		where = "the namespace " + text.Quote(r.Namespace)
	}
	if r.Pods == 0 {
		return "There are no pods in " + where + ".\n"
	}
	skipped, others := map[string]bool{}, map[string]bool{}
	for _, f := range r.Findings {
		switch pod := f.Namespace + "/" + f.Pod; {
		case f.State == policy.ReadOnly || f.MayBeDenied && f.FSGroup == nil:
			others[pod] = true
		case f.FSGroup != nil && f.State != policy.Pending:
			skipped[pod] = true
		}
	}
	summary := fmt.Sprintf("Pods in %s that kubelet leaves without their fsGroup: %d of %d.\n", where, len(skipped), r.Pods)
	if len(others) > 0 {
		summary += fmt.Sprintf("Pods that may be denied a shared volume, as they only read it or have no fsGroup: %d.\n", len(others))
	}
	return summary
}

func (r Report) findingsTable() string {
	header := []string{"NAMESPACE", "POD", "CLAIM", "SUBPATH", "GROUP", "OWNER", "STORAGECLASS", "DRIVER", "WHY KUBELET SKIPS", "AGENT", "OVERRIDE"}
	rows := [][]string{header}
	for _, f := range r.Findings {
		var subPath, group, override string
		if f.SubPath != "" {
			subPath = text.Quote(f.SubPath)
		}
		if f.Pin != nil {
			group = fmt.Sprint(*f.Pin, " (pinned)")
		} else if f.FSGroup != nil {
			group = fmt.Sprint(*f.FSGroup)
		}
		if f.Override != "" {
			override = fmt.Sprintf("%s (%s)", f.Override, f.Mode)
		}
		rows = append(rows, []string{f.Namespace, f.Pod, f.Claim, subPath, group, f.Owner, f.StorageClass, f.Driver, string(f.Kubelet), string(f.State), override})
	}
	return table(withoutIfEmpty(withoutIfEmpty(rows, "OWNER"), "OVERRIDE"))
}

// withoutIfEmpty drops a column that no row fills.
func withoutIfEmpty(rows [][]string, heading string) [][]string {
	column := slices.Index(rows[0], heading)
	if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
		for i, row := range rows {
			rows[i] = slices.Delete(row, column, column+1)
		}
	}
	return rows
}

func (r Report) exportsTable() string {
	const maxRows = 10 // A provisioner's own volume holds all that it has made.
	rows := [][]string{{"EXPORT", "PERSISTENTVOLUME", "CLAIM", "PATH IN IT"}}
	for _, export := range r.Exports {
		location := export.Location
		for _, v := range export.Volumes[:min(len(export.Volumes), maxRows)] {
			rows = append(rows, []string{location, v.Name, v.Claim, "/" + v.Path})
			location = " " // An empty cell would be shown as "-".
		}
		if more := len(export.Volumes) - maxRows; more > 0 {
			rows = append(rows, []string{" ", fmt.Sprintf("and %d more", more), " ", " "})
		}
	}
	return table(rows)
}

// reasons explains, once for all of a claim's pods, what the agent would not fix.
func (r Report) reasons() string {
	var b strings.Builder
	told := map[string]bool{}
	for _, f := range r.Findings {
		line := fmt.Sprintf("%s/%s: %s: %s. %s", f.Namespace, f.Claim, f.State, f.Cause, f.Remedy)
		if f.State != policy.WouldFix && !told[line] {
			told[line] = true
			b.WriteString(text.Printable(strings.TrimSpace(line)) + "\n")
		}
	}
	return b.String()
}

func (r Report) sharedTable() string {
	rows := [][]string{{"CLAIM", "GROUP", "PODS", "OUTCOME"}}
	for _, sharing := range r.Shared {
		claims, outcome := abridge(sharing.Claims), sharing.Outcome
		for _, group := range sharing.Groups {
			rows = append(rows, []string{claims, fmt.Sprint(group.FSGroup), abridge(group.Pods), outcome})
			claims, outcome = " ", " "
		}
	}
	return table(rows)
}

func abridge(names []string) string {
	const maxNames = 2
	if len(names) <= maxNames {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
}

func table(rows [][]string) string {
	var aligned, trimmed strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = text.Printable(cmp.Or(cell, "-"))
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // A Builder cannot fail.
	}
	_ = w.Flush()
	for line := range strings.Lines(aligned.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return trimmed.String()
}
