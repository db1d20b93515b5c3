#!/usr/bin/env bash
# Checks that the library and the command work outside the checkout: from a
# module zip built here, and from a local git URL. It tests the last commit.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
module=github.com/steadyenv/steadyenv
version=v0.0.1

work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
(cd "$root" && go mod download)
# Dependencies come from the real module cache, into one that this run throws away.
downloads=file://$(go env GOMODCACHE)/cache/download
export GOMODCACHE=$work/modules GONOSUMDB='*' GOSUMDB=off GOFLAGS='-buildvcs=false' GOWORK=off

git init --quiet --bare "$work/repo.git"
git -C "$work/repo.git" fetch --quiet --update-shallow "$root" HEAD:refs/heads/main
git -C "$work/repo.git" symbolic-ref HEAD refs/heads/main
git -C "$work/repo.git" tag "$version" main

# A module's zip leaves out the modules nested in it.
proxy=$work/proxy/$module/@v
mkdir -p "$proxy"
git -C "$work/repo.git" archive --format=zip --prefix="$module@$version/" -o "$proxy/$version.zip" main . ':!scripts/etcd' ':!integration/browser'
git -C "$work/repo.git" show main:go.mod >"$proxy/$version.mod"
echo "{\"Version\":\"$version\"}" >"$proxy/$version.info"
echo "$version" >"$proxy/list"

check() {
	local user=$work/user-$1
	mkdir "$user"
	cd "$user"
	go mod init example.com/user
	cat >user_test.go <<-GO
		package user

		import (
			"testing"

			corev1 "k8s.io/api/core/v1"

			"$module/cluster"
			"$module/crdinstall"
			"$module/framework"
		)

		func TestCreate(t *testing.T) {
			c := framework.Start(t, cluster.Config{CRDs: []crdinstall.Source{crdinstall.Module("$module", "examples/config/crd/bases")}})
			obj := &corev1.ConfigMap{}
			obj.Namespace, obj.Name = framework.Namespace(t, c), "a"
			framework.Create(t, c, obj)
		}
	GO
	sed "s/^package mirror/package user/" "$root/examples/test/tutorial/mirror_test.go" >mirror_test.go
	go get "$module@$version" 2>&1 | grep -v -e '^go: downloading' -e '^go: added' || true
	go test -mod=mod -trimpath . 2> >(grep -v '^go: ' >&2)
	GOBIN=$user/bin go install -trimpath "$module/cmd/steadyenv@$version" 2> >(grep -v '^go: downloading' >&2)
	"$user/bin/steadyenv" version | grep -F "steadyenv $version"
	"$user/bin/steadyenv" doctor
	echo "installing from $1 works"
	chmod -R u+w "$GOMODCACHE"
	rm -rf "$GOMODCACHE/github.com/steadyenv" "$GOMODCACHE/cache/download/github.com/steadyenv"
}

fallback=$downloads,$(go env GOPROXY)
GOPROXY=file://$work/proxy,$fallback check zip
GOPROXY=$fallback GONOPROXY=$module GIT_ALLOW_PROTOCOL=file GIT_CONFIG_COUNT=1 \
	GIT_CONFIG_KEY_0="url.file://$work/repo.git.insteadOf" GIT_CONFIG_VALUE_0="https://$module" check git
