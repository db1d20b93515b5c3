#!/usr/bin/env bash
# Runs golangci-lint and actionlint, installing them into bin/ if need be, and go vet.
set -euo pipefail
cd "$(dirname "$0")/.."

linter=2.12.2
tools=$PWD/bin/lint
PATH=$tools/bin:$PATH
# The linter's cache has absolute paths, so one that is shared with another checkout reports that one's files.
GOLANGCI_LINT_CACHE=$tools/cache-$(pwd -P | cksum | cut -d' ' -f1)
export GOLANGCI_LINT_CACHE
if ! command -v golangci-lint >/dev/null || ! command -v actionlint >/dev/null; then
	if command -v micromamba >/dev/null; then
		micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge "golangci-lint=$linter" actionlint
	else
		GOBIN=$tools/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$linter"
		GOBIN=$tools/bin go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
	fi
fi

# The linter cannot read the standard library of a Go that is newer than the one that built it.
minor() { grep -oE 'go1\.[0-9]+' | head -1 | cut -d. -f2; }
if [ "$(golangci-lint version | minor)" -lt "$(go version | minor)" ]; then
	echo "Building golangci-lint with $(go env GOVERSION)" >&2
	rm -f "$tools/bin/golangci-lint"
	GOBIN=$tools/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@latest # an older one may not know this Go
	hash -r
fi

golangci-lint run ./...
actionlint
go vet -tags stress ./...
