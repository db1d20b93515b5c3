#!/usr/bin/env bash
# Runs the 4 x 3 suite three times, each from an empty cache, and checks that
# nothing is left behind. It needs about 9 GB.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
go test -c -tags stress -o "$work/stress.test" ./integration/stress
ginkgo=$(go tool -n ginkgo)

for run in 1 2 3; do
	mkdir "$work/tmp"
	TMPDIR=$work/tmp STEADYENV_CACHE=$work/cache-$run "$ginkgo" --procs=4 --no-color "$work/stress.test"
	if pgrep -f "$work/tmp/" || ! rmdir "$work/tmp"; then
		echo "run $run left processes or files behind" >&2
		exit 1
	fi
done
echo "3 runs passed, and left nothing behind"
