#!/bin/sh
# Evaluates two versions of a help desk, and compares them. With MODEL set, that model answers and judges.
set -eu

file="$(dirname "$0")/helpdesk${MODEL:+-model}.yaml"
stamp="$(date +%Y%m%d-%H%M%S)-$$"
old="helpdesk-v1-$stamp"
new="helpdesk-v2-$stamp"
report=.evalfleet/demo.html

# The demo runs in this process and keeps to the local store, whatever fleet the environment names.
export EVALFLEET_DB=sqlite:///.evalfleet/evalfleet.db EVALFLEET_REDIS_URL=

# A failed gate (1) or an open verdict (3) is a result to show. A refusal (2) ends the demo.
show() {
    "$@" && return
    status=$?
    [ "$status" -eq 1 ] || [ "$status" -eq 3 ] || exit "$status"
}

printf '\n== Version 1 matches whole words ==\n\n'
show env VERSION=v1 evalfleet run "$file" --id "$old" --set 'gate=[]'

printf '\n== Version 2 matches word stems and Chinese characters ==\n\n'
show env VERSION=v2 evalfleet run "$file" --id "$new" --set "baseline=$old"

printf '\n== What changed ==\n\n'
evalfleet compare "$old" "$new"

printf '\n== May version 2 ship? ==\n\n'
show evalfleet gate "$new"

printf '\n'
evalfleet report "$new" --baseline "$old" --by category --output "$report"
printf 'Open the report: %s\n' "$PWD/$report"
