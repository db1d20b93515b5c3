#!/usr/bin/env bash
# Runs golangci-lint and actionlint, installing them into bin/ if need be, and
# go vet for each system.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$PWD/bin/lint
PATH=$tools/bin:$PATH
if ! command -v golangci-lint >/dev/null || ! command -v actionlint >/dev/null; then
	if command -v micromamba >/dev/null; then
		micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge golangci-lint=2.12.2 actionlint
	else
		GOBIN=$tools/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
		GOBIN=$tools/bin go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
	fi
fi

golangci-lint run ./...
actionlint
for os in linux darwin windows; do
	echo "go vet for $os"
	GOOS=$os go vet -tags stress ./...
done
