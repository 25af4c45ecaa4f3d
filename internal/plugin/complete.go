package plugin

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
)

// completionTimeout keeps a cluster that does not answer from freezing the shell.
const completionTimeout = 5 * time.Second

// offer keeps the names that begin with what was typed, and have no character that is special to a shell.
// The bash script of an older kubectl expands $(...) in them, and a tenant chooses a mount path.
func offer(names []string, typed string) ([]string, cobra.ShellCompDirective) {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./@:+=,", r)
	}
	unfit := func(name string) bool { return !strings.HasPrefix(name, typed) || strings.ContainsFunc(name, special) }
	return slices.DeleteFunc(names, unfit), cobra.ShellCompDirectiveNoFileComp
}

func (o *options) completeContexts(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	config, _ := o.kubectl.ToRawKubeConfigLoader().RawConfig()
	return offer(slices.Sorted(maps.Keys(config.Contexts)), typed)
}

// completeNames offers the objects of a resource of the core group.
func (o *options) completeNames(resource string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		names, _ := o.listNames(cmd, resource) // A shell has no place for an error.
		return offer(names, typed)
	}
}

func (o *options) listNames(cmd *cobra.Command, resource string) (names []string, err error) {
	s, err := o.connect(cmd)
	if err != nil {
		return nil, err
	}
	client, err := metadata.NewForConfig(s.config)
	if err != nil {
		return nil, err
	}
	if resource == "namespaces" {
		s.namespace = metav1.NamespaceNone
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	list, err := client.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(s.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names, nil
}

// completeArgs completes each argument in its own way.
func completeArgs(each ...cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(each) {
			return offer(nil, typed)
		}
		return each[len(args)](cmd, args, typed)
	}
}

// completeFromPod offers something of the pod that the first argument names.
func (o *options) completeFromPod(names func(*corev1.Pod) []string, directive cobra.ShellCompDirective) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		s, err := o.connect(cmd)
		if err != nil || len(args) == 0 {
			return offer(nil, typed)
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		pod, err := s.pod(ctx, args[0])
		if err != nil {
			return offer(nil, typed)
		}
		offered, noFiles := offer(names(pod), typed)
		return offered, noFiles | directive
	}
}

func containerNames(pod *corev1.Pod) (names []string) {
	for _, container := range containersOf(pod) {
		names = append(names, container.Name)
	}
	return names
}

func claimMountPoints(pod *corev1.Pod) []string {
	return mountPoints(claimMountsOf(pod, containersOf(pod)))
}
