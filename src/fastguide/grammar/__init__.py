"""The front ends. They lower what users write to expressions, and know nothing of tokens."""

from fastguide.grammar.grammar import Grammar

__all__ = ["Grammar"]
