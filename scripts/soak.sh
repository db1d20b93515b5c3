#!/usr/bin/env bash
# soak.sh PACKAGE: runs its tests in random order, with every core kept busy. It fails if a process,
# socket, directory or goroutine is left. SOAK is the percentage of the full volumes.
# HOGS=0 is for a machine that is busy anyway, and RUN selects tests as -run does.
set -euo pipefail
cd "$(dirname "$0")/.."

export SOAK=${SOAK:-10}
if ! [[ $SOAK =~ ^[1-9][0-9]*$ ]]; then
	echo "SOAK must be a percentage such as 100, and is $SOAK" >&2
	exit 2
fi
hogs=()
trap 'kill "${hogs[@]}" 2>/dev/null || true' EXIT
for ((i = 0; i < ${HOGS:-$(getconf _NPROCESSORS_ONLN)}; i++)); do
	(while kill -0 $$ 2>/dev/null; do :; done) &
	hogs+=($!)
done

# Without a package's name, go test shows the output of a run that passes, which has the seed and the tally.
go test -C "$1" -count=1 -shuffle=on -timeout="$((SOAK > 10 ? SOAK * 9 : 90))m" -run="${RUN:-}"
echo "the soak of $1 passed at $SOAK% of the full volumes"
