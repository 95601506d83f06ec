"""Adapters for the programs that run models. Each imports its host, so none loads by default."""

FAILURES = frozenset(("illegal token", "limit reached"))
"""The statuses of a row that an adapter must report."""
