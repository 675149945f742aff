// A cart-pole controller that asks a shield before every action. Needs Node.js 26 or later.
//
//   node cartpole.mjs http://127.0.0.1:8000 [timeout in milliseconds]

const [url, timeout = "200"] = process.argv.slice(2);
const key = process.env.DREAMSHIELD_API_KEY;
const STEPS = 500;

// The physics of Gymnasium's CartPole-v1. Action 1 pushes right, 0 pushes left.
function advance([x, speed, angle, spin], action) {
  const [sin, cos] = [Math.sin(angle), Math.cos(angle)];
  const push = ((action ? 10 : -10) + 0.05 * spin * spin * sin) / 1.1;
  const turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - (0.1 * cos * cos) / 1.1));
  const slide = push - (0.05 * turn * cos) / 1.1;
  return [x + 0.02 * speed, speed + 0.02 * slide, angle + 0.02 * spin, spin + 0.02 * turn];
}

const crashed = ([x, , angle]) => Math.abs(x) > 2.4 || Math.abs(angle) > 0.2094;

// The agent ignores how fast the pole turns, and alone drops it within a second.
const agent = ([, , angle]) => Number(angle > 0);

// What acts when the shield does not answer in time. Never the agent's unchecked proposal.
const fallback = ([x, speed, angle, spin]) => Number(0.05 * x + 0.2 * speed + 3 * angle + spin > 0);

// The decision, or null if none came in time.
async function check(request) {
  let response, text;
  try {
    response = await fetch(`${url}/v1/check`, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
      body: JSON.stringify(request),
      signal: AbortSignal.timeout(Number(timeout)),
    });
    text = await response.text();
  } catch {
    return null;
  }
  if (response.status >= 500) return null;
  if (response.status !== 200) throw new Error(`the shield refused the request: ${text}`);
  return JSON.parse(text);
}

let state = [0.01, 0, 0.03, 0];
let latent = null;
let history = []; // The steps that the latent has not seen.
const tally = { steps: 0, overrides: 0, fallbacks: 0 };

while (tally.steps < STEPS && !crashed(state)) {
  const decision = await check({ latent, history, observation: state, action: agent(state) });
  const action = decision ? decision.action : fallback(state);
  if (decision) {
    [latent, history] = [decision.latent, []];
    tally.overrides += Number(decision.overridden);
  } else {
    history.push({ observation: state, action });
    tally.fallbacks += 1;
  }
  state = advance(state, action);
  tally.steps += 1;
}
console.log(JSON.stringify({ ...tally, crashed: crashed(state) }));
