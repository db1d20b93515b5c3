#!/usr/bin/env bash
# test.sh ordinary|searches [FLAG]...: runs the tests that run no whole search, or those that do, with further flags for go test.
set -euo pipefail
cd "$(dirname "$0")/.."

# Whole searches are run by the tests with these names, and by all tests of these packages.
names='Test(Explore|Audit)'
packages='/(integration/auditing|examples/test/(audited|planted))$'

# A binary with the race detector otherwise sleeps for a second when it exits.
export GORACE=atexit_sleep_ms=0
part=$1
shift
run=(go test -vet=off -count=1 -timeout=60m "$@")
all=$(go list -f '{{.Dir}}' ./...)
others=$(grep -vE "$packages" <<<"$all")

IFS=$'\n'
if [ "$part" = ordinary ]; then
	"${run[@]}" -skip "^$names" $others
else
	# Some of the first wait for a minute at a time, so the two run side by side.
	"${run[@]}" $(grep -E "$packages" <<<"$all") &
	status=0
	"${run[@]}" -run "^$names" $(for dir in $others; do ! grep -qsE "^func $names" "$dir"/*_test.go || echo "$dir"; done) || status=$?
	wait $!
	exit $status
fi
