#!/bin/sh
# Checks the deployment files with docker compose, kubectl and actionlint. It needs no engine and no cluster.
set -eu
cd "$(dirname "$0")"

compose() {
    if command -v docker-compose > /dev/null; then docker-compose "$@"; else docker compose "$@"; fi
}
accepts() (
    export POSTGRES_PASSWORD=a REDIS_PASSWORD=b EVALFLEET_TOKEN=c "$@"
    compose --env-file .env.example config --quiet
)

accepts EVALFLEET_TOKEN=c
for secret in POSTGRES_PASSWORD REDIS_PASSWORD EVALFLEET_TOKEN; do
    if accepts "$secret=" 2> /dev/null; then
        echo "compose.yaml starts without $secret" >&2
        exit 1
    fi
done
kubectl kustomize kubernetes > /dev/null
actionlint github-actions.yml
echo "The deployment files are valid."
