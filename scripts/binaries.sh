#!/usr/bin/env bash
# Gets kube-apiserver, etcd, kubectl and kube-controller-manager, and prints
# the directory that holds them. Usage: scripts/binaries.sh [VERSION]
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
default=1.34.3
version=${1:-$default}
os=$(go env GOHOSTOS)
arch=$(go env GOHOSTARCH)
dest=$root/bin/k8s/$version-$os-$arch
names=(kube-apiserver etcd kubectl kube-controller-manager)

complete() {
	for name in "${names[@]}"; do [ -x "$1/$name" ] || return 1; done
}

# Packaged etcd 3.4 breaks the API server's watches.
usable() {
	complete "$1" && ! "$1/etcd" --version | grep -q '^etcd Version: 3\.[0-4]\.' &&
		{ [ -z "$2" ] || "$1/kube-apiserver" --version | grep -qF "v$2"; }
}

on_path=$(command -v kube-apiserver || true)
for dir in "${KUBEBUILDER_ASSETS:-}" "$dest" "${on_path%/*}"; do
	if [ -n "$dir" ] && usable "$dir" "${1:-}"; then
		echo "$dir"
		exit
	fi
done

mkdir -p "$root/bin/k8s"
work=$(mktemp -d "$root/bin/fetch.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir "$work/out"

if command -v micromamba >/dev/null; then
	echo "Installing Kubernetes $version from conda-forge and building etcd" >&2
	micromamba create --yes --quiet --prefix "$work/conda" --override-channels --channel conda-forge \
		"kubernetes-server=$version" "kubernetes-client=$version" >&2
	cp "$work"/conda/bin/{kube-apiserver,kubectl,kube-controller-manager} "$work/out"
	CGO_ENABLED=0 go build -C "$root/scripts/etcd" -o "$work/out/etcd" go.etcd.io/etcd/server/v3
else
	echo "Downloading the official Kubernetes $version binaries" >&2
	STEADYENV_OFFLINE=0 go run -C "$root" ./scripts/fetch "$version" "$work/out" >&2
fi

rm -rf "$dest"
mv "$work/out" "$dest"
echo "$dest"
