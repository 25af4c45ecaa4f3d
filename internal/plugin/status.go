package plugin

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

const formatWide = "wide"

type statusCall struct {
	all   bool
	print *genericclioptions.PrintFlags
}

func newStatusCommand(o *options) *cobra.Command {
	call := statusCall{print: genericclioptions.NewPrintFlags("")}
	cmd := &cobra.Command{
		Use:   "status [CLAIM]",
		Short: "Show which claims need attention, and what the agent has done",
		Long: `List the claims that the agent has changed or that need someone, the latter
first, each with its cause and remedy. With CLAIM, show all that is on record.

This reads the VolumeOwnership objects, which outlast Events and pods. A claim
has one for the whole volume and one for each subPath, unless that was found
right. Its row shows the worst of them.`,
		Example: `  kubectl rwx-fsgroup status
  kubectl rwx-fsgroup status -A -o wide
  kubectl rwx-fsgroup status datasets
  kubectl rwx-fsgroup status datasets -o jsonpath='{.status.lastPass.changed}'`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeArgs(o.completeNames("persistentvolumeclaims")),
		RunE:              o.run(call.run),
	}
	cmd.Flags().BoolVarP(&call.all, "all-namespaces", "A", false, "list the claims of all namespaces")
	o.addAgentNamespaceFlag(cmd)
	call.print.AddFlags(cmd)
	formats := append([]string{formatWide}, call.print.AllowedFormats()...)
	cmd.Flag("output").Usage = "output format: wide, json, yaml, name, jsonpath=... or go-template=..."
	for _, flag := range []string{"template", "allow-missing-template-keys", "show-managed-fields"} {
		cmd.Flag(flag).Hidden = true
	}
	cli.CompleteFlag(cmd, "output", formats...)
	return cmd
}

func (c *statusCall) run(ctx context.Context, s *session, args []string) error {
	if c.all && len(args) > 0 {
		return cli.Usagef("a CLAIM is in one namespace: give -n instead of -A")
	}
	printer, err := c.printer()
	if err != nil {
		return err
	}
	if c.all {
		s.namespace = metav1.NamespaceAll
	}
	if len(args) > 0 {
		return showOne(ctx, s, args[0], printer)
	}

	list, err := s.listRecords(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	claims, unreadable := byClaim(list.Items)
	switch {
	case printer != nil:
		err = printList(s.out, list, claims, printer)
	case len(list.Items) == 0 && c.all:
		s.progress.say("No claim has been changed by the agent, or needs attention.")
	case len(list.Items) == 0:
		s.progress.say("No claim in the namespace %s has been changed by the agent, or needs attention.", s.namespace)
	default:
		var nodes nodesByClaim
		if c.isWide() {
			nodes = journalNodes(ctx, s, claims)
		}
		err = printStatusTable(s.out, claims, nodes, printers.PrintOptions{WithNamespace: c.all, Wide: c.isWide()})
	}
	return errors.Join(err, unreadable)
}

func (c *statusCall) isWide() bool { return strings.ToLower(*c.print.OutputFormat) == formatWide }

// printer returns kubectl's printer for the flags, or nil for the plugin's own table or description.
func (c *statusCall) printer() (printers.ResourcePrinter, error) {
	// As in kubectl, --template alone means -o go-template.
	hasFormat := *c.print.OutputFormat != "" || *c.print.TemplatePrinterFlags.TemplateArgument != ""
	if !hasFormat || c.isWide() {
		return nil, nil
	}
	printer, err := c.print.ToPrinter()
	if err != nil {
		return nil, cli.Usagef("%w, or %s", err, formatWide)
	}
	return printer, nil
}

// printList prints the API's list with one item for each claim.
func printList(out io.Writer, list *unstructured.UnstructuredList, claims []claimRecords, printer printers.ResourcePrinter) error {
	combined := &unstructured.UnstructuredList{Object: list.Object}
	for _, claim := range claims {
		object, err := claim.object()
		if err != nil {
			return err
		}
		combined.Items = append(combined.Items, *object)
	}
	return printer.PrintObj(combined, out)
}

func showOne(ctx context.Context, s *session, arg string, printer printers.ResourcePrinter) error {
	name, err := claimName(arg)
	if err != nil {
		return err
	}
	objects, err := s.recordsOfClaim(ctx, name)
	if err != nil {
		return err
	}
	claims, err := byClaim(objects)
	switch {
	case err != nil:
		return err
	case len(claims) == 0:
		c, err := s.claim(ctx, name)
		if err != nil {
			return err
		}
		none := c.String() + " has no VolumeOwnership: the agent has not changed its volume, and knows of nothing that needs attention"
		if printer != nil {
			return errors.New(none)
		}
		s.progress.say("The %s.", none)
		return nil
	case printer != nil:
		object, err := claims[0].object()
		if err != nil {
			return err
		}
		return printer.PrintObj(object, s.out)
	default:
		_, err = io.WriteString(s.out, describeClaim(claims[0], passesLeft(ctx, s, name)))
		return err
	}
}

// recordsOfClaim asks for the whole volume's record by name, since an older agent gives it no label.
// It lists rather than gets, so that NotFound can only mean that the cluster lacks the kind.
func (s *session) recordsOfClaim(ctx context.Context, name string) (objects []unstructured.Unstructured, _ error) {
	for _, options := range []metav1.ListOptions{
		{FieldSelector: "metadata.name=" + name},
		{FieldSelector: "metadata.name!=" + name, LabelSelector: record.ClaimLabel + "=" + record.ClaimLabelValue(name)},
	} {
		list, err := s.listRecords(ctx, options)
		if err != nil {
			return nil, err
		}
		objects = append(objects, list.Items...)
	}
	return slices.DeleteFunc(objects, func(object unstructured.Unstructured) bool { return claimOf(&object).Name != name }), nil
}
