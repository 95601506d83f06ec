"""The `fastguide` command."""

from fastguide.cli.command import main

__all__ = ["main"]
