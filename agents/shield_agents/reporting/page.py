"""`report`: one HTML page that needs no other file, no script and no network."""

import base64
import os
from pathlib import Path

from jinja2 import Environment, PackageLoader

from shield_agents.reporting import charts, evidence
from shield_agents.reporting.hindsight import Calibration
from shield_agents.summary import HEADINGS, Summary
from shield_client.files import write_atomically

_ARMS = evidence.ARMS | {"backup": "Backup alone"}


def report(folder: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Describe the fit, evaluation or training run in `folder`. The page is by default its report.html."""
    found, path = evidence.read(Path(folder)), Path(out or Path(folder, "report.html"))
    arms = {title: arm for name, title in _ARMS.items() if (arm := (found.get("evaluation") or {}).get(name))}
    calibration = Calibration(*found["calibration"]) if "calibration" in found else None
    figures = {
        "comparison": arms and charts.comparison(arms),
        "curves": len(found.get("curves", ())) and charts.curves(found["curves"]),
        "risks": "risks" in found
        and charts.risks({_ARMS[name]: arm for name, arm in found["risks"].items()}, found["working_limit"]),
        "calibration": calibration and charts.calibration(calibration),
        "futures": "futures" in found and charts.futures(**found["futures"]),
        "trade": "sweep" in found and charts.trade(found["sweep"], found["working_limit"]),
    }
    pictures = {name: _address("png", charts.png(figure)) for name, figure in figures.items() if figure}
    if "animation" in found:
        pictures["animation"] = _address("gif", found["animation"].tobytes())
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("page.html")
    page = template.render(
        found,
        name=Path(folder).resolve().name,
        pictures=pictures,
        calibration=calibration,
        headings=HEADINGS,
        rows={title: Summary.from_json(arm).cells() for title, arm in arms.items()},
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.encode(errors="replace"))
    return path


def _address(kind: str, picture: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
