#!/usr/bin/env bash
# Builds the CPU image with buildah, starts its entry point and shields an episode against it.
#
#   docker/check-image.sh CARTPOLE_BUNDLE [options for buildah build]
#
# Needs buildah, curl, jq, and port 8000 free. The container shares the host's network, so it is told to
# listen on loopback.
set -euo pipefail

bundle=$(realpath -e "${1:?usage: check-image.sh CARTPOLE_BUNDLE [options for buildah build]}")
cd "$(dirname "$0")/.."
image=localhost/dreamshield
url=http://127.0.0.1:8000
DREAMSHIELD_API_KEY=$(head -c 24 /dev/urandom | base64)
export DREAMSHIELD_API_KEY

fail() { echo "check-image: $1" >&2; exit 1; }
inside() { buildah run --network host --volume "$bundle:/bundle:ro" "$container" -- "$@"; }
configured() { buildah inspect --type image "$image" | jq --raw-output ".Docker.config.$1"; }

buildah build --format docker --file docker/Dockerfile --tag "$image" "${@:2}" .
container=$(buildah from --pull-never "$image")
log=$(mktemp)
trap '[[ -z ${server:-} ]] || kill -- "-$server" || true; wait; buildah rm "$container" >/dev/null; rm "$log"' EXIT
mapfile -t entry_point < <(configured 'Entrypoint[]')
mapfile -t health_check < <(configured 'Healthcheck.Test[1:][]')

[[ $(inside id -u) != 0 ]] || fail "the image runs as root"

buildah config --env "DREAMSHIELD_API_KEY=$DREAMSHIELD_API_KEY" "$container"
set -m # A process group of its own, so that the server can be stopped together with buildah.
inside "${entry_point[@]}" --host 127.0.0.1 </dev/null >"$log" 2>&1 &
server=$!
set +m
waited=0
until grep --quiet '"event": "ready"' "$log"; do
  if ((++waited > 120)) || ! kill -0 "$server" 2>/dev/null; then
    fail "the server did not start: $(tail -n 5 "$log")"
  fi
  sleep 1
done

inside "${health_check[@]}" || fail "the health check fails"
status=$(curl --silent --output /dev/null --write-out '%{http_code}' "$url/v1/model")
[[ $status == 401 ]] || fail "a request without the key got $status"
tally=$(examples/controllers/cartpole.sh "$url" 10000)
jq --exit-status '.overrides > 0 and .fallbacks == 0' <<<"$tally" >/dev/null || fail "the episode failed: $tally"
echo "The image shielded an episode: $tally"
