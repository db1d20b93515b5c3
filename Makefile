# CRDS names files or directories of CRDs for demo, bench and stress.
override CRDS := $(if $(wildcard $(CRDS)),$(abspath $(CRDS)),$(CRDS))
export CRDS

# Gets the servers' binaries if need be. Nothing else downloads.
WITH_SERVERS = assets=$$(scripts/binaries.sh $(1)) && export KUBEBUILDER_ASSETS="$$assets" STEADYENV_OFFLINE=1 &&

# The scenarios that also run on the newest libraries, and on kept clusters.
CORE = Install|Uninstall|HugeCRDs|EnvKeeps|FlagsAre|RestoredCluster|ResetUndoes|AdmissionAgrees|FlakeCured|Proof|EachPanic|StartWaits|RestartsLeak|Ginkgo|MissingVerb|Partition|HeldEvents|CustomOwner|UnservedConversion|DeleteNamespace|Settle|FastForward|History|ResetIsFinal|HandlesInTheEnv|EnvsEtcd|OperatorProvides|Wake|Waking|ShareTheAddress|NodesRollOut|NodesThroughAReset|ExploreOnAPool|ExploreKeeps
# These look at how a fresh server starts, or at its files and processes.
NOT_KEPT = RestoredCluster|EnvKeeps|EnvsEtcd|FlagsAre
KUBERNETES ?= 1.30.3 1.37.2
BENCH ?= .

.PHONY: demo explore audit planted test race-searches lint release-check other-systems browser newest kept matrix install-check bench stress soak soak-scenarios soak-audits

demo:
	$(call WITH_SERVERS) go run ./examples/demo

explore:
	$(call WITH_SERVERS) go test -C examples/test/planted -count=1

audit:
	$(call WITH_SERVERS) go run ./cmd/steadyenv audit examples

planted:
	$(call WITH_SERVERS) go test -C examples/test/audited -count=1

# Searches take several times as long under the race detector, so they get it only in race-searches.
test:
	go mod download
	scripts/helm.sh
	$(call WITH_SERVERS) scripts/test.sh ordinary -race && scripts/test.sh searches

race-searches:
	$(call WITH_SERVERS) scripts/test.sh searches -race

lint:
	scripts/lint.sh

release-check: other-systems race-searches browser install-check newest kept

# vet compiles every dependency, which is quicker without optimisation.
other-systems:
	GOOS=darwin go vet -gcflags='all=-N -l' -tags stress ./...
	GOOS=windows go vet -gcflags='all=-N -l' -tags stress ./...

browser:
	go test -C integration/browser -count=1 ./...

newest:
	$(call WITH_SERVERS) scripts/newest.sh -count=1 -timeout=30m ./internal/api/upstream ./framework/gomegaenv
	$(call WITH_SERVERS) scripts/newest.sh -count=1 -timeout=30m -run '$(CORE)' ./integration
	$(call WITH_SERVERS) scripts/newest.sh -count=1 -timeout=60m ./integration/agent

kept:
	$(call WITH_SERVERS) STEADYENV_KEEP=10m go test -count=1 -timeout=30m -run '$(CORE)' -skip '$(NOT_KEPT)' ./integration

matrix: $(KUBERNETES:%=matrix-%)

matrix-%:
	scripts/helm.sh
	$(call WITH_SERVERS,$*) go test -count=1 -timeout=60m ./...

install-check:
	$(call WITH_SERVERS) scripts/check-install.sh

bench:
	$(call WITH_SERVERS) go test -run '^$$' -bench '$(BENCH)' -benchtime=1x -timeout=2h ./integration/bench
	$(call WITH_SERVERS) go test -run '^$$' -bench '$(BENCH)' -timeout=2h ./integration/agent

stress:
	$(call WITH_SERVERS) scripts/stress.sh

soak: soak-scenarios soak-audits

soak-scenarios:
	$(call WITH_SERVERS) scripts/soak.sh integration

soak-audits:
	$(call WITH_SERVERS) scripts/soak.sh integration/auditing
