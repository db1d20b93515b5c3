#!/usr/bin/env bash
# Runs `go test` with the given arguments on the newest controller-runtime and
# Ginkgo, leaving go.mod as it is.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp go.mod go.sum "$work"
GOFLAGS="$(go env GOFLAGS) -modfile=$work/go.mod"
export GOFLAGS
go get "sigs.k8s.io/controller-runtime@${CONTROLLER_RUNTIME:-latest}" "github.com/onsi/ginkgo/v2@${GINKGO:-latest}"
go mod tidy
go list -m sigs.k8s.io/controller-runtime k8s.io/client-go github.com/onsi/ginkgo/v2
go test "$@"
