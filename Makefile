# CRDS names files or directories of CRDs for demo, bench and stress.
override CRDS := $(if $(wildcard $(CRDS)),$(abspath $(CRDS)),$(CRDS))
export CRDS

# Gets the servers' binaries if need be. Nothing else downloads.
WITH_SERVERS = assets=$$(scripts/binaries.sh $(1)) && export KUBEBUILDER_ASSETS="$$assets" STEADYENV_OFFLINE=1 &&

# The scenarios that run on every supported version.
CORE = Install|Uninstall|HugeCRDs|EnvKeeps|FlagsAre|RestoredCluster|ResetUndoes|AdmissionAgrees|FlakeCured|Proof|EachPanic|StartWaits|RestartsLeak|Ginkgo|MissingVerb|Partition|HeldEvents|CustomOwner|UnservedConversion|DeleteNamespace|Settle|FastForward|ResetIsFinal|HandlesInTheEnv|EnvsEtcd|OperatorProvides|Wake|ShareTheAddress
KUBERNETES ?= 1.30.3 1.32.3 1.34.3
BENCH ?= .

.PHONY: demo test lint compatibility newest matrix install-check bench stress soak

demo:
	$(call WITH_SERVERS) go run ./examples/demo

test:
	go mod download
	$(call WITH_SERVERS) go test -race -count=1 -timeout=30m ./...

lint:
	scripts/lint.sh

compatibility:
	scripts/apidiff.sh

newest:
	$(call WITH_SERVERS) scripts/newest.sh -count=1 -timeout=20m -run '$(CORE)' ./integration

matrix: $(KUBERNETES:%=matrix-%)

matrix-%:
	$(call WITH_SERVERS,$*) go test -count=1 -timeout=20m -run '$(CORE)' ./integration

install-check:
	$(call WITH_SERVERS) scripts/check-install.sh

bench:
	$(call WITH_SERVERS) go test -run '^$$' -bench '$(BENCH)' -benchtime=1x -timeout=2h ./integration/bench

stress:
	$(call WITH_SERVERS) scripts/stress.sh

soak:
	$(call WITH_SERVERS) scripts/soak.sh
