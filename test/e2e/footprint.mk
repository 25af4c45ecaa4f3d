.PHONY: bench-agent

# 'make bench' runs these as part of bench-cluster.
bench-agent: ## Measure the agent on a node, for docs/footprint.md
	$(MAKE) bench-cluster RUN='^BenchmarkAgent'
