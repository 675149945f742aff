"""`python -m shield_agents` is the `dreamshield` command."""

from shield_agents.cli import main

raise SystemExit(main())
