"""The embedded learner's children. Each ends when its standard input does, even if the parent was killed."""

import json
import os
import signal
import sys
import threading


def _end_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> int:
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)  # An interrupt from the terminal or a notebook is for the parent alone.
    job = json.loads(sys.stdin.readline()) if sys.argv[1] == "follow" else None
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if job is None:
        from shield_agents import cli

        return cli.main()
    if hasattr(os, "nice"):
        os.nice(5)  # Decisions come first.
    from shield_agents.online.follower import follow
    from shield_client.recording import EpisodeFolder
    from shield_client.rules import RuleSet

    folder, rules, out, settings = job
    follow(EpisodeFolder.open(folder), RuleSet.from_json(rules), out, **settings)
    return 0


if __name__ == "__main__":
    sys.exit(main())
