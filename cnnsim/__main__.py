"""``python -m cnnsim``."""

from cnnsim.cli import main

raise SystemExit(main())
