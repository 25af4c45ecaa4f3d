.PHONY: e2e-guest

STOCK_NODE_TEST = go test -C test/stocknode -count=1 -tags nri_no_wasm,e2e -timeout 60m -v -run '$(value RUN)'

e2e-guest: ## Run the short end-to-end tests on the kernel's NFS and CephFS clients (RUN=pattern)
	@if $(INSTALL) guest; then \
		set -x; $(STOCK_NODE_TEST) -short; \
	else \
		$(call leave_out,the end-to-end tests in a guest); \
	fi
