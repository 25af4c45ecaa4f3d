.PHONY: generate manifest deploy dist

# controller-gen is pinned in a module of its own, so that the agent does not depend on it.
generate: ## Generate the CRDs from the types in internal/record and internal/history, and render the manifest
	generator=$$(go tool -C deploy/tools -n controller-gen) && \
		crd=$$("$$generator" crd paths=./internal/record paths=./internal/history output:crd:stdout) && \
		printf '%s\n' "$$crd" >deploy/chart/files/crd.yaml
	@$(MAKE) manifest

manifest: ## Render deploy/daemonset.yaml from the Helm chart
	@$(INSTALL) chart
	rendered=$$(deploy/render.sh) && printf '%s\n' "$$rendered" >deploy/daemonset.yaml

deploy: ## Install on kubectl's current context: IMAGE=... [MODE=Audit] [KUBELET_DIR=...]
	@deploy/install.sh

dist: ## Build the release archives, the chart and their checksums in dist/
	@VERSION='$(VERSION)' deploy/dist.sh
