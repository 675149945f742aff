"""Seeded random formulas as nested tuples, their text, and their meaning by the definitions."""

import itertools

ATOMS = ("a", "b", "c")
STEPS = [frozenset(itertools.compress(ATOMS, bits)) for bits in itertools.product([0, 1], repeat=len(ATOMS))]


def random_formula(rng, depth, sign=1):
    """Safe when `sign` is 1, the negation of a safe one when -1, and both (so bounded) when 0."""
    if depth == 0 or rng.random() < 0.1:
        return rng.choice([*ATOMS * 6, "true", "false"])
    unbounded = {1: ["G", "G", "W", "R"], -1: ["F", "U"], 0: []}[sign]
    op = rng.choice(["!", "&", "|", "->", "<->", "X", "F[]", "G[]", *unbounded])
    signs = {"!": [-sign], "->": [-sign, sign], "<->": [0, 0]}.get(op, [sign] * (1 + (op in "&|WRU")))
    args = [random_formula(rng, depth - 1, one) for one in signs]
    if op.endswith("[]"):
        first = rng.randrange(3)
        return (f"{op[0]}[{first}:{first + rng.randrange(3)}]", *args)
    return (op, *args)


def random_rule(rng):
    """Never bare propositional, so that it means what it means in LTL."""
    body = random_formula(rng, 3)
    return rng.choice([("G", body), ("G", ("->", rng.choice(ATOMS), body)), ("W", body, "c"), ("X", body)])


def text(formula):
    if isinstance(formula, str):
        return formula
    op, *args = formula
    return f"({op} {text(args[0])})" if len(args) == 1 else f"({text(args[0])} {op} {text(args[1])})"


def holds(formula, stem, loop):
    """Whether the infinite trace stem, loop, loop, ... satisfies the formula."""
    steps = stem + loop

    def ahead(i, count):
        return [j if j < len(steps) else len(stem) + (j - len(stem)) % len(loop) for j in range(i, i + count)]

    def at(op, x, y, i):
        future = ahead(i, len(steps))
        if "[" in op:
            first, last = map(int, op[2:-1].split(":"))
            op, future = op[0], ahead(i, last + 1)[first:]
        if op in "UW":
            until = any(y[j] and all(x[k] for k in future[:n]) for n, j in enumerate(future))
            return until or (op == "W" and all(x[j] for j in future))
        if op == "R":
            return all(y[j] or any(x[k] for k in future[:n]) for n, j in enumerate(future))
        if op in "GF":
            return (all if op == "G" else any)(x[j] for j in future)
        if op == "X":
            return x[ahead(i, 2)[1]]
        x, y = x[i], y[i]
        return {"!": not x, "&": x and y, "|": x or y, "->": not x or y, "<->": x == y}[op]

    def values(part):
        if isinstance(part, str):
            return [part == "true" or part in step for step in steps]
        args = [values(arg) for arg in part[1:]]
        return [at(part[0], args[0], args[-1], i) for i in range(len(steps))]

    return values(formula)[0]


def violations(rules, trace):
    """The steps of the trace at which any rule is violated."""
    states, found = rules.start, []
    for i, labels in enumerate(trace):
        states, violated = rules.advance(states, rules.letter(labels))
        found += [i] * any(violated)
    return found
