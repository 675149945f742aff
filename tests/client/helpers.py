"""An environment and a shield whose every move can be read back, and a loopback server that misbehaves."""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gymnasium as gym
import msgpack
import numpy as np
from gymnasium.spaces import Box, Discrete

from shield_client import (
    Decision,
    Description,
    InvalidRequest,
    Shield,
    ShieldError,
    ShieldUnavailable,
    StaleLatent,
    wire,
)
from shield_client.rules import RuleSet
from shield_client.spaces import conform

PATIENCE = 60
OBSERVATIONS, ACTIONS = Box(0, 1e9, (2,)), Discrete(3)
SAFE, FINE, BAD = 0, 1, 2


class Clock(gym.Env):
    """Shows [episode, step] in one reused array, and keeps each action it was given."""

    def __init__(self, length=10**9, labels=None):
        self.observation_space, self.action_space = OBSERVATIONS, ACTIONS
        self.length, self.labels = length, labels
        self.obs, self.actions = np.zeros(2, np.float32), []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[:] = self.obs[0] + 1, 0
        return self.obs, self.info()

    def step(self, action):
        self.actions.append(action)
        self.obs[1] += 1
        return self.obs, 0.5, bool(self.obs[1] >= self.length), False, self.info()

    def info(self):
        return {} if self.labels is None else {"labels": self.labels(int(self.obs[1]))}


class Sampler(gym.Env):
    """Random observations from any space."""

    def __init__(self, observation_space=OBSERVATIONS, action_space=ACTIONS):
        self.observation_space, self.action_space, self.actions = observation_space, action_space, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.actions.append(action)
        return self.observation_space.sample(), 0.0, False, False, {}


class Ledger(Shield):
    """Replaces BAD with SAFE. Its belief lists what it saw and what was done: [obs, action, obs, ...]."""

    def __init__(self, rule="!crashed", observation_space=OBSERVATIONS, action_space=ACTIONS):
        self.rules, self.spaces = RuleSet.of(rule), (observation_space, action_space)
        self.model, self.down, self.shares_automata = "first", False, True
        self.batches, self.beliefs, self.states = [], [], []

    @property
    def queries(self):
        return [query for batch in self.batches for query in batch]

    def describe(self):
        if self.down:
            raise ShieldUnavailable("down")
        automata = self.rules.to_json() if self.rules.temporal and self.shares_automata else None
        return Description(*self.spaces, self.rules.texts, self.rules.temporal, self.model, automata=automata)

    def check_batch(self, queries):
        if self.down:
            raise ShieldUnavailable("down")
        self.batches.append(queries)
        outcomes = []
        for query in queries:
            try:
                outcomes.append(self.decide(query))
            except ShieldError as error:
                outcomes.append(error)
        return outcomes

    def choose(self, proposal):
        return SAFE if proposal == BAD else proposal

    def summary(self, observation):
        return observation.tolist()

    def decide(self, query):
        belief, state = self.resume(query)
        rebuilding = not belief
        for step in query.history or ():
            if rebuilding or not step.covered:
                belief += [self.read(step.observation), self.plain(step.action)]
            state = state if step.covered else self.advance(state, step.labels)
        belief, state = [*belief, self.read(query.observation)], self.advance(state, query.labels)
        self.beliefs.append(belief)
        self.states.append(state)
        proposal = conform(self.spaces[1], query.action, "action")
        action = self.choose(proposal)
        latent = json.dumps([self.model, [*belief, self.plain(action)][-1000:], state]).encode()
        if np.array_equal(action, proposal):
            return Decision(action, False, "approved", 0.0, 0.25, 64, latent, self.model)
        return Decision(action, True, "unsafe", 0.75, 1.0, 64, latent, self.model, "cliff")

    def resume(self, query):
        if query.latent is None:
            return [], self.rules.start
        try:
            model, belief, state = json.loads(query.latent)
        except ValueError:
            raise InvalidRequest("latent: damaged") from None
        if model != self.model:
            if query.history is None:
                raise StaleLatent("latent: from another bundle")
            return [], state
        if query.previous_action is not None:
            belief[-1] = self.plain(query.previous_action)
        return belief, state

    def advance(self, state, labels):
        if not self.rules.temporal:
            return state
        if labels is None:
            raise InvalidRequest("labels: required")
        return self.rules.advance(state, self.rules.letter(labels))[0]

    def read(self, observation):
        return self.summary(conform(self.spaces[0], observation, "observation"))

    @staticmethod
    def plain(action):
        return np.asarray(action).tolist()


class Replacer(Ledger):
    """For any spaces: answers with `override` if there is one, else with the proposal."""

    def __init__(self, observation_space=OBSERVATIONS, action_space=ACTIONS, override=None):
        super().__init__("!crashed", observation_space, action_space)
        self.override = override

    def choose(self, proposal):
        return proposal if self.override is None else self.override

    def summary(self, observation):
        return 0


def brake(observation):
    return SAFE


def story(actions, episode=1):
    """The belief that a Ledger should hold once a Clock has executed `actions`."""
    steps = [entry for t, action in enumerate(actions) for entry in ([episode, t], action)]
    return [*steps, [episode, len(actions)]]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        super().setup()
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.server.connections.append(self.connection)

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *args):
        pass

    def do_GET(self):
        self.server.requests.append((self.path, self.headers, b""))
        self.reply(wire.description_to_wire(self.server.shield.describe()))

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers, self.body))
        (self.server.faults.pop(0) if self.server.faults else Handler.answer)(self)

    def answer(self):
        message = self.honest()
        self.reply(message, 400 if "error" in message else 200)

    def honest(self):
        message, shield = wire.MSGPACK.loads(self.body), self.server.shield
        if self.path.endswith("/batch"):
            return {
                "results": list(map(wire.outcome_to_wire, shield.check_batch(wire.batch_from_wire(message))))
            }
        return wire.outcome_to_wire(shield.check_batch([wire.query_from_wire(message)])[0])

    def reply(self, message, status=200):
        self.wfile.write(http_reply(message, status))

    def hang_up(self):
        self.close_connection = True


def http_reply(message, status=200, media="application/msgpack"):
    body = message if isinstance(message, bytes) else msgpack.packb(message)
    return (
        f"HTTP/1.1 {status} X\r\nContent-Type: {media}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    )


@contextmanager
def serving(shield=None, port=0, tls=None):
    """Each function put in `server.faults` handles one POST in place of the honest answer."""
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.shield, server.faults, server.requests, server.connections = shield or Ledger(), [], [], []
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
    server.stopping = threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.stopping.set()
        server.shutdown()
        server.server_close()
        drop_connections(server)


def drop_connections(server):
    for connection in server.connections:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def refusing_port():
    """A loopback port that is ours, with nothing listening on it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
