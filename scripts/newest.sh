#!/usr/bin/env bash
# Runs `go test` with the given arguments on the newest controller-runtime,
# Kubernetes libraries, Ginkgo and Gomega, leaving go.mod as it is.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp go.mod go.sum "$work"
GOFLAGS="$(go env GOFLAGS) -modfile=$work/go.mod"
export GOFLAGS GOTOOLCHAIN=auto
# Each is named, since one alone brings only the oldest of the others that it accepts.
modules=(sigs.k8s.io/controller-runtime k8s.io/{api,apimachinery,apiextensions-apiserver,client-go,component-helpers} github.com/onsi/{ginkgo/v2,gomega})
go get "${modules[@]/%/@latest}"
# They may need a newer Go, and the go command chooses its toolchain without looking at -modfile.
if ! go list -m >/dev/null 2>&1; then
	GOTOOLCHAIN=go$(awk '$1 == "go" { print $2 }' "$work/go.mod")
fi
go mod tidy
go list -m "${modules[@]}"
go test "$@"
