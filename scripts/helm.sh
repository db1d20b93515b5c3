#!/usr/bin/env bash
# Prints the directory of helm, which the test of charts needs. It installs helm into bin/ if need be.
set -euo pipefail
cd "$(dirname "$0")/.."

version=4.2.0
tools=$PWD/bin/helm
PATH=$tools/bin:$PATH
if ! command -v helm >/dev/null; then
	if command -v micromamba >/dev/null; then
		micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge "kubernetes-helm=$version" >&2
	else
		GOBIN=$tools/bin go install "helm.sh/helm/v4/cmd/helm@v$version"
	fi
fi
dirname "$(command -v helm)"
