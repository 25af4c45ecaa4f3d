package plugin

import (
	"cmp"
	"io"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// printStatusTable puts first the claims that need attention. Their causes and
// remedies follow the table, since they are sentences. Without journalNodes, their column is left out.
func printStatusTable(out io.Writer, claims []claimRecords, journalNodes nodesByClaim, options printers.PrintOptions) error {
	var urgent, rest []record.VolumeOwnership
	for _, claim := range claims {
		r := record.VolumeOwnership{ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name}, Status: claim.combined()}
		if isReady(r.Status) {
			rest = append(rest, r)
		} else {
			urgent = append(urgent, r)
		}
	}
	table := &metav1.Table{ColumnDefinitions: []metav1.TableColumnDefinition{
		{Name: "Claim"}, {Name: "Ready"}, {Name: "State"}, {Name: "Group"}, {Name: "Last Pass"}, {Name: "Changed"},
		{Name: "Left", Priority: 1}, {Name: "Failed", Priority: 1},
	}}
	if journalNodes != nil {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: "Journals On", Priority: 1})
	}
	for _, r := range slices.Concat(urgent, rest) {
		pass := []any{none, none, none, none}
		if p := r.Status.LastPass; p != nil {
			pass = []any{ago(p.Ended.Time), p.Changed, p.Left, p.Failed}
		}
		standing := []any{r.Name, string(readiness(r.Status)), stateOf(r.Status.Standing), groupOf(r.Status.Standing)}
		cells := slices.Concat(standing, pass)
		if journalNodes != nil {
			nodes := sets.List(journalNodes[types.NamespacedName{Namespace: r.Namespace, Name: r.Name}])
			cells = append(cells, cmp.Or(strings.Join(nodes, ","), none))
		}
		makePrintable(cells)
		table.Rows = append(table.Rows, metav1.TableRow{
			Cells:  cells,
			Object: runtime.RawExtension{Object: &metav1.PartialObjectMetadata{ObjectMeta: r.ObjectMeta}},
		})
	}
	if err := printers.NewTablePrinter(options).PrintObj(table, out); err != nil {
		return err
	}
	var d description
	for _, r := range urgent {
		d.line("")
		d.line("%s/%s: %s", r.Namespace, r.Name, stateOf(r.Status.Standing))
		r.Status.OtherRemedies = nil // They are left to `status CLAIM`.
		d.standing("  ", r.Status.Standing)
	}
	_, err := io.WriteString(out, d.String())
	return err
}
