package audit

import (
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Kubeconfig picks a cluster as kubectl would. No file is written or locked.
type Kubeconfig struct {
	Path    string // Empty means $KUBECONFIG, else ~/.kube/config, else the pod's own cluster.
	Context string // Empty means the current one.
}

func (k Kubeconfig) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.Path
	rules.MigrationRules = nil // They copy a file of an old name into place.
	rules.WarnIfAllMissing = false
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: k.Context})
}

// Load returns how to reach the cluster.
func (k Kubeconfig) Load() (*rest.Config, error) {
	config, err := k.loader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: give --kubeconfig or --context, or set KUBECONFIG")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	// The oidc provider would spend the refresh token and have to save the next
	// one. The token that kubectl last saved does as well.
	if provider := config.AuthProvider; provider != nil && provider.Name == "oidc" {
		config.BearerToken, config.AuthProvider = provider.Config["id-token"], nil
	}
	config.AuthConfigPersister = nil
	return config, nil
}

// Contexts returns the contexts to choose from, by name.
func (k Kubeconfig) Contexts() map[string]*clientcmdapi.Context {
	raw, err := k.loader().RawConfig()
	if err != nil {
		return nil
	}
	return raw.Contexts
}
