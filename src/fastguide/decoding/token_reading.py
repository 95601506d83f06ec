"""Reading a text as tokens, for a grammar that names tokens or counts them."""

from collections.abc import Mapping

from fastguide.decoding.matcher import Matcher
from fastguide.vocabulary import Vocabulary

_MAX_WAYS = 4  # To one place. Those with the fewest tokens are kept, since a count favours them.


def read_as_tokens(
    start: Matcher, vocabulary: Vocabulary, data: bytes, special_tokens: Mapping[str, int]
) -> dict[int, bool]:
    """Each length of `data` that allowed tokens spell, and whether the text may end there."""
    names = {name.encode(): token for name, token in special_tokens.items()}
    spellings = vocabulary.ids_by_text, names
    longest = max([vocabulary.tables.trie.longest_token, *map(len, names)])
    ways = {0: [(0, start)]}
    lengths = {}
    while ways:
        place = min(ways)
        fewest: dict[int, tuple[int, Matcher]] = {}
        for count, matcher in sorted(ways.pop(place), key=lambda way: way[0]):
            fewest.setdefault(matcher.row.state, (count, matcher))
        lengths[place] = any(matcher.is_accepting for _, matcher in fewest.values())
        ends = range(place + 1, min(place + longest, len(data)) + 1)
        tokens = [(end, ids.get(data[place:end])) for ids in spellings for end in ends]
        for count, matcher in list(fewest.values())[:_MAX_WAYS]:
            for end, token in tokens:
                if token is not None and (after := matcher.fork()).advance(token):
                    ways.setdefault(end, []).append((count + 1, after))
    return lengths
