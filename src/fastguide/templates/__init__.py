"""Working out how a model writes its tool calls, from what its chat template renders."""

from fastguide.templates.search import family_of, sample_call

__all__ = ["family_of", "sample_call"]
