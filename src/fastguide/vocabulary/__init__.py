"""The bytes of a tokenizer's tokens, and the trie that masks are computed from."""

from fastguide.vocabulary.vocabulary import Vocabulary

__all__ = ["Vocabulary"]
