"""Serve a bundle over HTTP."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from shield_agents.cli import Outcome
from shield_agents.cli.options import add_check, check_options
from shield_client.interface import Shield
from shield_server.service.settings import Endpoint, Limits


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, metavar="DIR", help="the bundle; loaded anew when it changes")
    parser.add_argument("--host", default=Endpoint.host, help="needs an API key unless it is loopback")
    parser.add_argument("--port", type=int, default=Endpoint.port, help="0 picks a free one (default 8000)")
    parser.add_argument("--decision-log", type=Path, metavar="FILE", help="append every decision to FILE")
    parser.add_argument("--uploads", type=Path, metavar="DIR", help="take episodes for a learner into DIR")
    parser.add_argument("--threads", type=int, help="CPU threads for a check")
    add_check(parser)

    access = parser.add_argument_group("access")
    for option, text in [
        ("--api-key-file", "holds the key that clients must send (default: $DREAMSHIELD_API_KEY)"),
        ("--ssl-certfile", "serve HTTPS with this certificate"),
        ("--ssl-keyfile", "the certificate's private key"),
        ("--ssl-ca-certs", "admit only clients with a certificate from this authority"),
    ]:
        access.add_argument(option, type=Path, metavar="FILE", help=text)

    limits = parser.add_argument_group("limits")
    for limit in fields(Limits):
        text = f"{limit.metadata['help']} (default {limit.default:g})"
        option, kind = "--max-" + limit.name.replace("_", "-"), type(limit.default)
        limits.add_argument(option, type=kind, default=limit.default, metavar="N", help=text)


def run(args: Namespace) -> Outcome:
    return host(args, _load)


def host(args: Namespace, load: Callable[..., Shield]) -> Outcome:
    """Serve whatever shield `load(path, **settings)` gives."""
    from shield_server.service.auth import read_api_key
    from shield_server.service.decision_log import DecisionLog
    from shield_server.service.server import serve

    tls = (args.ssl_certfile, args.ssl_keyfile, args.ssl_ca_certs)
    endpoint = Endpoint(args.host, args.port, read_api_key(args.api_key_file), *tls)
    limits = Limits(**{limit.name: getattr(args, f"max_{limit.name}") for limit in fields(Limits)})
    settings = check_options(args) | ({} if args.threads is None else {"threads": args.threads})
    log = DecisionLog(args.decision_log, settings) if args.decision_log else None
    url = serve(
        args.bundle,
        partial(load, **settings),
        endpoint,
        limits,
        seed=args.seed,
        decision_log=log,
        uploads=args.uploads,
    )
    return Outcome({"url": url}, f"stopped serving on {url}")


def _load(path: Path, **settings: Any) -> Shield:
    """Imports torch only after the quick checks of the address and the key have passed."""
    from shield_server.embedded import load_shield

    return load_shield(path, **settings)
