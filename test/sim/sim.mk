.PHONY: sim

sim: ## Simulate clusters of agents (HISTORIES=400 of each kind, SEED=1)
	go test ./test/sim -count=1 -rapid.checks=$(or $(HISTORIES),400) -rapid.seed=$(or $(SEED),1)
