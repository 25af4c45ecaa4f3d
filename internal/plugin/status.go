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
	"k8s.io/client-go/dynamic"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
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

func (c *statusCall) run(ctx context.Context, s *session, args []string) (err error) {
	if c.all && len(args) > 0 {
		return cli.Usagef("a CLAIM is in one namespace: give -n instead of -A")
	}
	var printer printers.ResourcePrinter
	output := strings.ToLower(*c.print.OutputFormat)
	// As in kubectl, --template alone means -o go-template.
	if output != formatWide && (output != "" || *c.print.TemplatePrinterFlags.TemplateArgument != "") {
		if printer, err = c.print.ToPrinter(); err != nil {
			return cli.Usagef("%w, or %s", err, formatWide)
		}
	}
	client, err := dynamic.NewForConfig(s.config)
	if err != nil {
		return err
	}
	if c.all {
		s.namespace = metav1.NamespaceAll
	}
	api := client.Resource(cluster.RecordResource()).Namespace(s.namespace)
	if len(args) > 0 {
		return showOne(ctx, s, api, args[0], printer)
	}

	list, err := listRecords(ctx, api, metav1.ListOptions{})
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
		if output == formatWide {
			nodes = journalNodes(ctx, s, claims)
		}
		err = printStatusTable(s.out, claims, nodes, printers.PrintOptions{WithNamespace: c.all, Wide: output == formatWide})
	}
	return errors.Join(err, unreadable)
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

func showOne(ctx context.Context, s *session, api dynamic.ResourceInterface, arg string, printer printers.ResourcePrinter) error {
	name, err := claimName(arg)
	if err != nil {
		return err
	}
	objects, err := recordsOfClaim(ctx, api, name)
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
// A list tells a missing object from a missing kind.
func recordsOfClaim(ctx context.Context, api dynamic.ResourceInterface, name string) (objects []unstructured.Unstructured, _ error) {
	for _, options := range []metav1.ListOptions{
		{FieldSelector: "metadata.name=" + name},
		{FieldSelector: "metadata.name!=" + name, LabelSelector: record.ClaimLabel + "=" + record.ClaimLabelValue(name)},
	} {
		list, err := listRecords(ctx, api, options)
		if err != nil {
			return nil, err
		}
		objects = append(objects, list.Items...)
	}
	return slices.DeleteFunc(objects, func(object unstructured.Unstructured) bool { return claimOf(&object).Name != name }), nil
}
