"""Finding the name that was probably meant."""

import re
from collections.abc import Iterable, Iterator

_SEPARATORS = re.compile(r"[\W_]+")
_MIN_LENGTH = 4  # Shorter names are all one slip apart.
_MAX_LENGTH = 40  # The slips of a name take room by the square of its length.


class NearNames:
    """A name is near if it differs in case and punctuation, or by one slip of the keyboard."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_letters = {_letters(name): name for name in names}
        self._by_slip = {
            slip: name for letters, name in self._by_letters.items() for slip in _slips(letters)
        }

    def find(self, given: str) -> str | None:
        letters = _letters(given)
        if letters in self._by_letters:
            return self._by_letters[letters] if letters else None
        return next(filter(None, map(self._by_slip.get, _slips(letters))), None)


def _letters(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()


def _slips(letters: str) -> Iterator[str]:
    """Two names share one of these if a letter was added, dropped, changed or swapped.

    A question mark stands for one letter. Digits tell names apart on purpose, so none is replaced.
    """
    if not _MIN_LENGTH <= len(letters) <= _MAX_LENGTH:
        return
    for index in range(1, len(letters) + 1):
        before, after = letters[:index], letters[index:]
        yield f"{before}?{after}"
        if after[:1].isalpha():
            yield f"{before}?{after[1:]}"
        if len(after) > 1 and after[:2].isalpha():
            yield f"{before}({''.join(sorted(after[:2]))}){after[2:]}"
