.PHONY: manifest deploy dist

manifest: ## Render deploy/daemonset.yaml from the Helm chart
	@$(INSTALL) chart
	rendered=$$(deploy/render.sh) && printf '%s\n' "$$rendered" >deploy/daemonset.yaml

deploy: ## Install on kubectl's current context: IMAGE=... [MODE=Audit] [KUBELET_DIR=...]
	@deploy/install.sh

dist: ## Build the release archives, the chart and their checksums in dist/
	@VERSION='$(VERSION)' deploy/dist.sh
