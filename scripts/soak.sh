#!/usr/bin/env bash
# Repeats the integration scenarios in random order, with every core kept busy,
# until the counts below are reached. Each round fails if a process, socket,
# directory or goroutine is left. HOGS=0 is for a machine that is busy anyway,
# and RUN selects tests as -run does.
set -euo pipefail
cd "$(dirname "$0")/../integration"

work=$(mktemp -d)
hogs=()
trap 'kill "${hogs[@]}" 2>/dev/null || true; rm -rf "$work"' EXIT
go test -c -o "$work/integration.test" .
for ((i = 0; i < ${HOGS:-$(getconf _NPROCESSORS_ONLN)}; i++)); do
	(while kill -0 $$ 2>/dev/null; do :; done) &
	hogs+=($!)
done

rounds=0 clusters=0 operators=0 resets=0 trials=0
while ((clusters < ${CLUSTERS:-200} || operators < ${OPERATORS:-500} || resets < ${RESETS:-1000})); do
	SOAK=1 "$work/integration.test" -test.shuffle=on -test.timeout=3h -test.run="${RUN:-}" | tee "$work/log"
	read -r _ c _ o _ r _ t _ < <(grep '^tally:' "$work/log")
	rounds=$((rounds + 1)) clusters=$((clusters + c)) operators=$((operators + o)) resets=$((resets + r)) trials=$((trials + t))
done
SOAK=1 go test -count=1 -timeout=3h -run="${RUN:-}" ./auditing
echo "soak passed: $rounds rounds, $clusters cluster starts, $operators operator starts, $resets Resets, $trials trials"
