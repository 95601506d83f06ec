"""Telling users of mistakes in how they hand a guide to a host."""

from typing import NoReturn

from fastguide.vocabulary import Vocabulary

_FEW_TOKENS = 64  # A tokenizer and its model may differ by a few added tokens.


class BelongsInAList:
    """transformers takes the length of `logits_processor`, and then goes through it."""

    def __len__(self) -> NoReturn:
        name = type(self).__name__
        raise TypeError(f"a {name} is not a list; put it in one, as in logits_processor=[guide]")

    __iter__ = __len__

    def __bool__(self) -> bool:
        return True


def describe_other_tokenizer(vocabulary: Vocabulary, width: int) -> str | None:
    """A model's own logits cover its text tokens, and any padding rounds their number up."""
    spare = width - len(vocabulary)
    is_padding = spare <= _FEW_TOKENS or (width % 8 == 0 and spare <= width // 10)
    if is_padding and width >= vocabulary.tables.text_end - _FEW_TOKENS:
        return None
    return (
        f"the model has {width} logits, but the guide's tokenizer has {len(vocabulary)} tokens; "
        "with another model's tokenizer, the output is not guided"
    )
