#!/usr/bin/env bash
# Fails if the public API has an incompatible change since any release.
# scripts/released holds each release's library sources, so that the check
# needs no git history.
set -euo pipefail
cd "$(dirname "$0")/.."
module=github.com/steadyenv/steadyenv

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
GOBIN=$PWD/bin/tools go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261009195045-ca0d7ba23607
apidiff=$PWD/bin/tools/apidiff

for archive in scripts/released/*.tar.gz; do
	release=$(basename "$archive" .tar.gz)
	mkdir "$work/$release"
	tar -xzf "$archive" -C "$work/$release"
	(cd "$work/$release" && "$apidiff" -m -w ../api "$module")
	changes=$("$apidiff" -m -incompatible "$work/api" "$module" 2> >(grep -v '^Ignoring internal package' >&2))
	if [ -n "$changes" ]; then
		printf 'These changes break programs written against %s:\n%s\n' "$release" "$changes" >&2
		exit 1
	fi
	echo "The API is compatible with $release."
done
