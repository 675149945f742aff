"""Fit, evaluate and train. Names load on first use, so the command line starts without torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shield_agents.evaluation import evaluate
    from shield_agents.findings import FitResult, FitWarning
    from shield_agents.fitting import fit
    from shield_agents.offline import fit_logs, refit
    from shield_agents.reporting.page import report
    from shield_agents.summary import Evaluation
    from shield_agents.training.loop import train
    from shield_agents.training.trained import TrainedAgent

__all__ = [
    "Evaluation",
    "FitResult",
    "FitWarning",
    "TrainedAgent",
    "evaluate",
    "fit",
    "fit_logs",
    "refit",
    "report",
    "train",
]
_MODULES = {
    "Evaluation": "summary",
    "FitResult": "findings",
    "FitWarning": "findings",
    "TrainedAgent": "training.trained",
    "evaluate": "evaluation",
    "fit": "fitting",
    "fit_logs": "offline",
    "refit": "offline",
    "report": "reporting.page",
    "train": "training.loop",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        hint = f'{error.name} is missing; in a clone, run: pip install ".[train]"'
        raise ModuleNotFoundError(hint, name=error.name) from None
