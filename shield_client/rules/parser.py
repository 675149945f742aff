"""From text to a syntax tree. Imported only when there is text to parse."""

from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from shield_client.errors import UsageError
from shield_client.rules.formula import Formula, error_at
from shield_client.rules.limits import MAX_BOUND, MAX_DEPTH, MAX_LENGTH

GRAMMAR = r"""
?start: formula | pctl
pctl: _AT_LEAST NUMBER "[" ALWAYS [_AT_MOST NUMBER] formula "]"

?formula: implication | implication ("<->" | "<=>" | "↔") formula -> iff
?implication: disjunction | disjunction ("->" | "=>" | "→") implication -> implies
?disjunction: conjunction | conjunction (("|" | "||" | "or" | "∨") conjunction)+ -> or
?conjunction: binary | binary (("&" | "&&" | "and" | "∧") binary)+ -> and
?binary: unary | unary (UNTIL | WEAK_UNTIL | RELEASE) binary -> infix
?unary: ("!" | "~" | "not" | "¬") unary -> not
      | NEXT unary -> next
      | (ALWAYS | EVENTUALLY) [window] unary -> prefix
      | (NAME | QUOTED) -> atom
      | "true" -> true
      | "false" -> false
      | "(" formula ")"
window: "[" NUMBER (":" | "," | "..") NUMBER "]" | _AT_MOST NUMBER

ALWAYS: "G"
EVENTUALLY: "F"
NEXT: "X"
UNTIL: "U"
WEAK_UNTIL: "W"
RELEASE: "R"
_AT_LEAST.2: /P\s*(>=|≥)/
_AT_MOST: /<=(?!>)|≤/
NAME: /[^\W\d]\w*(-\w+)*/
QUOTED: /"[^"\x00-\x1f]+"/
NUMBER: /[0-9]+(\.[0-9]+)?/
%ignore /\s+/
"""

# What to tell the user when the parser wants one of these tokens; the first that fits is shown.
EXPECTED = {
    "NAME": "an atom",
    "NUMBER": "a number",
    "COLON": "':'",
    "AND": "an operator",
    "RSQB": "']'",
    "LSQB": "'['",
    "ALWAYS": "'G'",
}
CLOSING = {"RPAR": " or ')'", "RSQB": " or ']'"}


class Statement(NamedTuple):
    """A formula, with the limit and horizon of the PCTL form if it was written so."""

    formula: Formula
    risk_limit: float | None = None
    horizon: int | None = None


def parse(text: str) -> Statement:
    if len(text) > MAX_LENGTH:
        raise UsageError(f"{len(text)} characters are too many, the limit is {MAX_LENGTH}")
    try:
        tree = _parser().parse(text)
    except UnexpectedCharacters as error:
        raise error_at(text, error.pos_in_stream or 0, f"unexpected character {error.char!r}") from None
    except UnexpectedToken as error:
        raise _unexpected(text, error) from None
    if tree.data != "pctl":
        return Statement(_formula(text, tree, 0))
    probability, always, steps, body = _children(tree)
    if not 0 < 1 - float(probability) < 1:
        raise error_at(text, probability.start_pos, "the probability must lie strictly between 0 and 1")
    horizon = None if steps is None else _steps(text, steps, least=1)
    formula = Formula("G", (_formula(text, body, 0),), position=always.start_pos)
    return Statement(formula, float(1 - Decimal(probability)), horizon)


@cache
def _parser() -> Lark:
    # The basic lexer reserves keywords everywhere; the contextual one would take `and` for an atom.
    return Lark(GRAMMAR, parser="lalr", lexer="basic", propagate_positions=True)


def _children(tree: Tree[Token]) -> list[Any]:
    """The grammar fixes which children are tokens and which are trees, but their type cannot say so."""
    return tree.children


def _unexpected(text: str, error: UnexpectedToken) -> UsageError:
    accepted = error.accepts or error.expected
    wanted = next((words for token, words in EXPECTED.items() if token in accepted), "an operator")
    if wanted == "an operator":
        wanted += "".join(words for token, words in CLOSING.items() if token in accepted)
    if error.token.type == "$END":
        return error_at(text, len(text), f"expected {wanted}, but the text ends")
    return error_at(text, error.token.start_pos or 0, f"expected {wanted}, got {error.token.value[:40]!r}")


def _formula(text: str, tree: Tree[Token], depth: int) -> Formula:
    if depth > MAX_DEPTH:
        raise error_at(text, tree.meta.start_pos, f"operators are nested more than {MAX_DEPTH} deep")
    children = _children(tree)
    if tree.data == "atom":
        return Formula("atom", name=children[0].strip('"'))
    op, position, window, args = str(tree.data), 0, None, []
    for child in children:
        if isinstance(child, Token):
            op, position = str(child), child.start_pos or 0
        elif child is not None and child.data == "window":
            window = _window(text, child)
        elif child is not None:
            args.append(_formula(text, child, depth + 1))
    return Formula(op, tuple(args), window=window, position=position)


def _window(text: str, tree: Tree[Token]) -> tuple[int, int]:
    *_, first, last = 0, *(_steps(text, token, least=0) for token in _children(tree))
    if first > last:
        raise error_at(text, tree.meta.start_pos, f"the window [{first}:{last}] ends before it starts")
    return first, last


def _steps(text: str, token: Token, least: int) -> int:
    if not token.isdecimal() or not least <= int(token) <= MAX_BOUND:
        raise error_at(text, token.start_pos or 0, f"expected a whole number from {least} to {MAX_BOUND}")
    return int(token)
