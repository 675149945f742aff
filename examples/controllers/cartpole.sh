#!/usr/bin/env bash
# A cart-pole controller that asks a shield before every action. Needs curl and jq.
#
#   ./cartpole.sh http://127.0.0.1:8000 [timeout in milliseconds]
set -euo pipefail

url=${1:?usage: cartpole.sh URL [timeout in milliseconds]}
timeout=$(jq -n "${2:-200} / 1000")

# The shell has no floating point, so one jq process runs the episode. It prints a request, reads the
# decision (null if none came in time), and so on. Its last line is the tally.
# shellcheck disable=SC2016
episode='
  # The physics of CartPole-v1 in Gymnasium. Action 1 pushes right, 0 pushes left.
  def advance($action): . as [$x, $speed, $angle, $spin]
    | ($angle | sin) as $sin | ($angle | cos) as $cos
    | ((20 * $action - 10 + 0.05 * $spin * $spin * $sin) / 1.1) as $push
    | ((9.8 * $sin - $cos * $push) / (0.5 * (4 / 3 - 0.1 * $cos * $cos / 1.1))) as $turn
    | ($push - 0.05 * $turn * $cos / 1.1) as $slide
    | [$x + 0.02 * $speed, $speed + 0.02 * $slide, $angle + 0.02 * $spin, $spin + 0.02 * $turn];

  def crashed: (.[0] | fabs) > 2.4 or (.[2] | fabs) > 0.2094;

  # The agent ignores how fast the pole turns, and alone drops it within a second.
  def agent: if .[2] > 0 then 1 else 0 end;

  # What acts when the shield does not answer in time. Never the unchecked proposal.
  def fallback: if 0.05 * .[0] + 0.2 * .[1] + 3 * .[2] + .[3] > 0 then 1 else 0 end;

  # `history` holds the steps that the latent has not seen.
  def step($decision): ($decision.action // (.state | fallback)) as $action
    | if $decision
      then .latent = $decision.latent | .history = [] | .overrides += (if $decision.overridden then 1 else 0 end)
      else .history += [{observation: .state, action: $action}] | .fallbacks += 1
      end
    | .state |= advance($action) | .steps += 1;

  def run:
    if .steps < 500 and (.state | crashed | not)
    then {latent, history, observation: .state, action: (.state | agent)}, (step(input) | run)
    else {steps, overrides, fallbacks, crashed: (.state | crashed)}
    end;

  {state: [0.01, 0, 0.03, 0], latent: null, history: [], steps: 0, overrides: 0, fallbacks: 0} | run
'

# Headers go through a file descriptor, since other users can read the arguments of a process.
headers() {
  echo "Content-Type: application/json"
  [[ -z ${DREAMSHIELD_API_KEY:-} ]] || echo "Authorization: Bearer $DREAMSHIELD_API_KEY"
}

# Prints the decision for a request, or null if none came in time.
check() {
  local reply
  reply=$(curl --silent --max-time "$timeout" --header @<(headers) --data-binary @- \
    --write-out '%{http_code}' "$url/v1/check" <<<"$1") || reply=503
  case $reply in
    *200) echo "${reply%200}" ;;
    *5[0-9][0-9]) echo null ;;
    *) echo "the shield refused the request: ${reply%???}" >&2; exit 1 ;;
  esac
}

pipes=$(mktemp -d)
trap 'rm -r "$pipes"' EXIT
mkfifo "$pipes/decisions"

# shellcheck disable=SC2094
jq --null-input --compact-output --unbuffered "$episode" <"$pipes/decisions" | while read -r line; do
  if [[ $line == '{"steps"'* ]]; then echo "$line"; else check "$line" >&3; fi
done 3>"$pipes/decisions"
