.DEFAULT_GOAL := help
SHELL := bash
.SHELLFLAGS := -eo pipefail -c
MAKEFLAGS += --no-print-directory

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
TESTBED_DIR := test/testbed
INSTALL := $(TESTBED_DIR)/install.sh
IS_ROOT := $(filter 0,$(shell id -u))

export RWX_FSGROUP_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rwx-fsgroup
export PATH := $(RWX_FSGROUP_CACHE)/bin:$(PATH):/usr/sbin:/sbin
# The Dockerfile's flags, so that the build, lint, tests and image share compiled packages.
export CGO_ENABLED := 0
export GOFLAGS := -buildvcs=false -trimpath -tags=nri_no_wasm
ALL_TAGS := nri_no_wasm,e2e,soak,nfs
SCRIPTS := .ci/run $(wildcard deploy/*.sh test/*/*.sh) $(TESTBED_DIR)/testbed $(TESTBED_DIR)/mount.nfs

# Goes on without a part whose tool is missing, except in CI.
leave_out = { [ "$$CI" != true ] || exit 1; echo "Left out: $(1)."; }

# With KEEP=1 the cluster stays up for the next run, until 'make down'.
CLUSTER_TEST = $(if $(KEEP),TESTBED="$$($(TESTBED_DIR)/testbed dir)") go test -C test/e2e -count=1

# The .mk files add their own benchmarks to this.
BENCHES :=
include $(wildcard test/*/*.mk deploy/*.mk)

.PHONY: help build image lint vet check test test-all unit unit-build fuzz e2e soak bench bench-cluster demo demo-guest down

help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s%s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: ## Show the fault and its cure on a throwaway cluster with CephFS (KEEP=1 leaves it up)
	@test/demo/demo.sh

demo-guest: ## Run the demo in a QEMU guest with systemd and cgroup v2 alone (slow)
	@test/demo/in-guest.sh

build: ## Build bin/nodeagent
	go build -ldflags "-X main.version=$(VERSION)" -o bin/nodeagent ./cmd/nodeagent

image: ## Build the Dockerfile into bin/image.tar, with no registry (IMAGE=, PLATFORM=)
	VERSION=$(VERSION) $(TESTBED_DIR)/image.sh bin/image.tar

# 'make test-all' empties this, and so adds the tests that call harness.Long, and more rounds of the random ones.
SHORT := -short

# The end-to-end tests often wait, so the work that only computes goes in their gaps.
test: ## Run lint, the unit tests, the simulator, and the short selection of end-to-end tests
ifdef IS_ROOT
	@GOGC=400 nice -n 19 $(MAKE) sim lint unit-build $(if $(SHORT),HISTORIES=$(or $(HISTORIES),200)) & gaps=$$!; trap wait EXIT; $(MAKE) e2e E2E_FLAGS=$(SHORT); wait $$gaps
	@$(MAKE) unit $(if $(SHORT),e2e-guest)
else
	@$(MAKE) lint unit sim
	@echo 'Left out, as they need root: the end-to-end tests, and the unit tests that mount or change groups.'
endif

test-all: ## Run every test but the soak tests
	@$(MAKE) test SHORT=
	@$(MAKE) test-nfs test-stores test-hardened test-dist

# Without the race detector or -count, so that Go's cache answers for each package that has not changed.
check: vet ## Run go vet, the unit tests and a few simulated histories: the quick loop
	go test -short ./...

vet: ## Run go vet
	go vet -tags $(ALL_TAGS) ./...

lint: ## Run shellcheck and golangci-lint
	@if $(INSTALL) lint; then \
		set -x; \
		shellcheck $(SCRIPTS); \
		golangci-lint run --allow-serial-runners ./...; \
		cd $(TESTBED_DIR) && GOFLAGS=-buildvcs=false golangci-lint run --allow-serial-runners ./...; \
	else \
		$(call leave_out,shellcheck and golangci-lint; go vet runs instead); \
		go vet -tags $(ALL_TAGS) ./...; \
	fi

# pkg/perms takes longest, so it starts first. The simulator is slow under the race detector, so that is for 'make test-all'.
unit: ## Run the unit tests with the race detector
	@$(INSTALL) chart || $(call leave_out,the tests that need Helm or Prometheus)
	@race=-race cgo=1; \
	$(INSTALL) race || { $(call leave_out,the race detector); race= cgo=0; }; \
	packages=$$(go list ./... | grep -v /test/sim); \
	export CGO_ENABLED=$$cgo; set -x; \
	go test $$race $(SHORT) ./pkg/perms $$packages $(if $(SHORT),,&& go test $$race -short ./test/sim)

fuzz: ## Run every fuzz test, for FUZZTIME=10m each
	@grep -rHoE --include '*_test.go' '^func Fuzz\w+' cmd internal pkg | while IFS=: read -r file name; do \
		(set -x; go test "./$${file%/*}" -run '^$$' -fuzz "^$${name#func }\$$" -fuzztime $(or $(FUZZTIME),10m)); \
	done

unit-build:
	CGO_ENABLED=1 go build -race -o /dev/null ./cmd/nodeagent

e2e: ## Run the end-to-end tests (RUN=pattern; KEEP=1 keeps the cluster for the next run)
	@$(INSTALL) chart programs release
	$(CLUSTER_TEST) -tags nri_no_wasm,e2e -timeout 40m $(E2E_FLAGS) -v -run '$(value RUN)'

soak: ## Run the long tests (RUN=pattern)
	go test ./cmd/nodeagent -count=1 -tags $(ALL_TAGS) -timeout 1h -v -run '$(or $(value RUN),Soak)'
	$(CLUSTER_TEST) -tags $(ALL_TAGS) -timeout 3h -v -run '$(or $(value RUN),Soak)'

bench: $(BENCHES) bench-cluster ## Run every benchmark

bench-cluster: ## Run the benchmarks that need a cluster (RUN=pattern)
	$(CLUSTER_TEST) -tags $(ALL_TAGS) -timeout 2h -v -run '^$$' -bench '$(or $(value RUN),.)' -benchtime 1x

down: ## Take down the cluster that KEEP=1 left up
	$(TESTBED_DIR)/testbed down
