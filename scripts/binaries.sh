#!/usr/bin/env bash
# Gets kube-apiserver, etcd, kubectl, kube-controller-manager and kube-scheduler,
# and prints the directory that holds them. Usage: scripts/binaries.sh [VERSION]
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
wanted=${1:-}
os=$(go env GOHOSTOS)
arch=$(go env GOHOSTARCH)
names=(kube-apiserver etcd kubectl kube-controller-manager kube-scheduler)

complete() {
	for name in "${names[@]}"; do [ -x "$1/$name" ] || return 1; done
}

# Packaged etcd 3.4 breaks the API server's watches.
usable() {
	complete "$1" && ! "$1/etcd" --version | grep -q '^etcd Version: 3\.[0-4]\.' &&
		{ [ -z "$wanted" ] || "$1/kube-apiserver" --version | grep -qF "v$wanted"; }
}

on_path=$(command -v kube-apiserver || true)
for dir in "${KUBEBUILDER_ASSETS:-}" "$root/bin/k8s/${wanted:-1.34}"*"-$os-$arch" "${on_path%/*}"; do
	if [ -n "$dir" ] && usable "$dir"; then
		echo "$dir"
		exit
	fi
done

mkdir -p "$root/bin/k8s"
work=$(mktemp -d "$root/bin/fetch.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir "$work/out"

install() {
	STEADYENV_OFFLINE=0 go run -C "$root" ./cmd/steadyenv install --dir "$work/out" "$@" >&2
}

# conda-forge's last build.
packaged=1.34.3
if ! command -v micromamba >/dev/null; then
	install "${wanted:-1.34}"
elif [ "$(printf '%s\n' "${wanted:-$packaged}" "$packaged" | sort -V | tail -1)" != "$packaged" ]; then
	install --build "$wanted"
else
	version=${wanted:-$packaged}
	echo "Installing Kubernetes $version from conda-forge and building etcd" >&2
	micromamba create --yes --quiet --prefix "$work/conda" --override-channels --channel conda-forge \
		"kubernetes-server=$version" "kubernetes-client=$version" >&2
	cp "$work"/conda/bin/{kube-apiserver,kubectl,kube-controller-manager,kube-scheduler} "$work/out"
	CGO_ENABLED=0 go build -C "$root/scripts/etcd" -o "$work/out/etcd" go.etcd.io/etcd/server/v3
fi

dest=$root/bin/k8s/$("$work/out/kube-apiserver" --version | grep -oE '[0-9]+\.[0-9]+\.[0-9]+')-$os-$arch
rm -rf "$dest"
mv "$work/out" "$dest"
echo "$dest"
