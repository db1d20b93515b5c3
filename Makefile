# CRDS names files or directories of CRDs for demo, bench and stress.
override CRDS := $(if $(wildcard $(CRDS)),$(abspath $(CRDS)),$(CRDS))
export CRDS

# Gets the servers' binaries if need be. Nothing else downloads.
WITH_SERVERS = assets=$$(scripts/binaries.sh $(1)) && export KUBEBUILDER_ASSETS="$$assets" STEADYENV_OFFLINE=1 &&

# The scenarios that also run on the newest libraries, and on kept clusters.
CORE = Install|Uninstall|HugeCRDs|EnvKeeps|FlagsAre|RestoredCluster|ResetUndoes|AdmissionAgrees|FlakeCured|Proof|EachPanic|StartWaits|RestartsLeak|Ginkgo|MissingVerb|Partition|HeldEvents|CustomOwner|UnservedConversion|DeleteNamespace|Settle|FastForward|ResetIsFinal|HandlesInTheEnv|EnvsEtcd|OperatorProvides|Wake|ShareTheAddress|NodesRollOut|NodesThroughAReset|ExploreOnAPool|ExploreKeeps
# These look at how a fresh server starts, or at its files and processes.
NOT_KEPT = RestoredCluster|EnvKeeps|EnvsEtcd|FlagsAre
KUBERNETES ?= 1.30.3 1.37.2
BENCH ?= .

.PHONY: demo explore test lint compatibility newest kept matrix install-check bench stress soak

demo:
	$(call WITH_SERVERS) go run ./examples/demo

explore:
	$(call WITH_SERVERS) go test -C examples/test/planted -count=1

test:
	go mod download
	$(call WITH_SERVERS) go test -race -count=1 -timeout=30m ./...

lint:
	scripts/lint.sh

compatibility:
	scripts/apidiff.sh

newest:
	$(call WITH_SERVERS) scripts/newest.sh -count=1 -timeout=20m -run '$(CORE)' ./integration

kept:
	$(call WITH_SERVERS) STEADYENV_KEEP=10m go test -count=1 -timeout=20m -run '$(CORE)' -skip '$(NOT_KEPT)' ./integration

matrix: $(KUBERNETES:%=matrix-%)

matrix-%:
	$(call WITH_SERVERS,$*) go test -count=1 -timeout=40m ./...

install-check:
	$(call WITH_SERVERS) scripts/check-install.sh

bench:
	$(call WITH_SERVERS) go test -run '^$$' -bench '$(BENCH)' -benchtime=1x -timeout=2h ./integration/bench

stress:
	$(call WITH_SERVERS) scripts/stress.sh

soak:
	$(call WITH_SERVERS) scripts/soak.sh
