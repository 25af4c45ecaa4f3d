.PHONY: test-nfs bench-nfs
BENCHES += bench-nfs

test-nfs: ## Run every test on the kernel's NFS and CephFS clients, in a QEMU guest (RUN=pattern)
	@$(INSTALL) guest rsync
	go test -C test/nfs -count=1 -tags nri_no_wasm,nfs -timeout 30m -run '$(value RUN)'
	$(STOCK_NODE_TEST)

bench-nfs: ## Measure the pass against kubelet's way on the kernel's NFS client, over a slow link in a QEMU guest
	@$(INSTALL) guest
	go test -C test/nfs -count=1 -v -tags nri_no_wasm,nfs -timeout 30m -run '^$$' -bench .
