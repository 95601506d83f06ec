"""Working out how a model writes its tool calls, from what its chat template renders."""

from fastguide.templates.search import family_of

__all__ = ["family_of"]
