"""Write one self-contained HTML page for a fit, an evaluation or a training run."""

from argparse import ArgumentParser, Namespace

from shield_agents.cli import Outcome


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a bundle, a training run, or the --out of eval")
    parser.add_argument("--out", metavar="FILE", help="default DIR/report.html")


def run(args: Namespace) -> Outcome:
    from shield_agents import report

    path = report(args.folder, args.out)
    return Outcome({"path": str(path)}, f"Wrote {path}.")
