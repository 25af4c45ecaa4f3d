.PHONY: test-hardened

test-hardened: ## Test under enforcing SELinux in a QEMU guest, and with user namespaces (RUN=pattern; needs Debian 12 and micromamba)
	@$(INSTALL) guest
	@test/hardened/install.sh
	TESTBED_HARDENED=1 $(if $(KEEP),TESTBED="$$($(TESTBED_DIR)/testbed dir)") \
		go test -C test/hardened -count=1 -tags nri_no_wasm,e2e -timeout 60m -v -run '$(value RUN)'
