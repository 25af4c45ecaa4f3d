.PHONY: test-dist

test-dist: ## Check the archives, a fresh clone and the image of each architecture (slow; needs root)
	@$(INSTALL) chart
	@$(INSTALL) image
	test/dist/check.sh
