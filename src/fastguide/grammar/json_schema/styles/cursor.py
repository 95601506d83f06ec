"""A place in a text that may stop anywhere."""

from collections.abc import Iterable

import regex


class Cursor:
    def __init__(self, text: str, is_partial: bool) -> None:
        self.text = text
        self.is_partial = is_partial
        self.position = 0
        self.has_failed = False  # Whether something that had to come did not.

    @property
    def is_at_end(self) -> bool:
        return self.position == len(self.text)

    def take(self, pattern: str) -> regex.Match[str] | None:
        """Move past the regex, if it matches here."""
        match = regex.match(pattern, self.text, regex.DOTALL, pos=self.position)
        if match:
            self.position = match.end()
        return match

    def need(self, pattern: str) -> regex.Match[str] | None:
        """Move past a regex that must come. If it does not match, the text ends within it."""
        match = self.take(pattern)
        if not match:
            self.has_failed = True
            self.take_rest()
        return match

    def take_rest(self) -> str:
        rest = self.text[self.position :]
        self.position = len(self.text)
        return rest

    def take_until(self, marker: str) -> tuple[str, bool]:
        """The text before a marker, and whether the marker came. It moves past both."""
        end = self.text.find(marker, self.position)
        if end < 0:
            return without_start_of([marker], self.take_rest()), False
        text = self.text[self.position : end]
        self.position = end + len(marker)
        return text, True


def without_start_of(markers: Iterable[str], text: str) -> str:
    """The text, less any marker that it ends in the middle of."""
    starts = (marker[:length] for marker in markers for length in range(1, len(marker)))
    return text.removesuffix(max(filter(text.endswith, starts), key=len, default=""))
