"""Rules: formulas and automata over atoms, compiled to integer tables."""

from shield_client.rules.automaton import Automaton
from shield_client.rules.ruleset import Rule, RuleLike, RuleSet
from shield_client.rules.tables import VIOLATION

__all__ = ["VIOLATION", "Automaton", "Rule", "RuleLike", "RuleSet"]
