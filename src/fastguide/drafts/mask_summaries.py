"""What a mask says about the next token. It is worked out once for each distinct mask."""

from fastguide.automaton.arena import mix
from fastguide.drafts.memory import MAX_HINTS, Memory
from fastguide.drafts.token_classes import AFTER_SPACE, DIGIT, SPACE
from fastguide.masks.entry_points import is_accepting
from fastguide.masks.lexeme.tables import clear_bit, has_bit
from fastguide.masks.locking import DECLINED
from fastguide.masks.mask_table import make_room, number_of
from fastguide.masks.rows import Row
from fastguide.native import Words, append, copy_words, count_bits, kernel, linked, lowest_bit, span
from fastguide.vocabulary.trie import NO_TOKEN, ROOT

# The kinds of mask. In the last three, the model writes a value of its own.
FORCED, LISTED, NUMBER, STRING, FREE_TEXT = range(5)

_OPEN = 8  # A mask is of text if it allows more than one in so many tokens.
_DIGITS = 5  # And of a number if it allows so many tokens that start with a digit.
_WORD = 0xFFFFFFFF


@kernel
def mask_at(memory: Memory, number: int) -> Words:
    return span(memory.masks.masks, number * memory.masks.words)


@kernel
def _keep_longest(memory: Memory, mask: Words, longest: Words) -> int:
    """Clear each token of `longest` that starts another, or is no hint. Count the digits."""
    trie = memory.trie
    digits = 0
    for word in range(trie.row_words):
        bits = mask[word] & _WORD
        while bits:
            token = 32 * word + lowest_bit(bits)
            bits &= bits - 1
            kind = memory.token_classes[token] % AFTER_SPACE
            digits += kind == DIGIT
            start = trie.token_start[token]
            is_escape = start < trie.token_start[token + 1] and trie.spelling[start] == ord("\\")
            if kind == SPACE or is_escape:
                clear_bit(longest, token)
                continue
            node = trie.place[token]
            while node != ROOT:
                node = trie.parent[node]
                if trie.token[node] != NO_TOKEN:
                    clear_bit(longest, trie.token[node])
    return digits


@linked
def _summarise(memory: Memory, number: int, may_stop: bool) -> None:
    """Note how many tokens a mask allows, and pick its hints.

    Its hints are the longest tokens, since a tokenizer mostly takes those. Common ones lead.
    """
    mask = mask_at(memory, number)
    words = memory.masks.words
    summary = memory.summaries[number]
    allowed = digest = 0
    for word in range(words):
        allowed += count_bits(mask[word] & _WORD)
        digest += mask[word] * (2 * word * word + 1)
    summary.digest = mix(digest >> 32, digest)
    summary.hint_count = 0
    if _OPEN * allowed > memory.vocab_size and allowed > MAX_HINTS:
        summary.kind = FREE_TEXT if may_stop else STRING
        return
    longest = span(memory.scratch, 0)
    copy_words(longest, mask, words)
    is_number = _keep_longest(memory, mask, longest) >= _DIGITS
    for word in range(words):
        bits = longest[word] & _WORD
        while bits and summary.hint_count < MAX_HINTS:
            token = 32 * word + lowest_bit(bits)
            bits &= bits - 1
            if not is_number or memory.token_classes[token] % AFTER_SPACE != DIGIT:
                memory.hints[MAX_HINTS * number + summary.hint_count] = token
                summary.hint_count += 1
    summary.kind = NUMBER if is_number else FORCED if summary.hint_count <= 1 else LISTED


@linked
def summarised_mask(memory: Memory, row: Row, written: int) -> int:
    """As `number_of`. The number is good until the next call."""
    make_room(memory.masks, 1)
    memory.summaries.size = min(memory.summaries.size, memory.masks.count)
    number = number_of(memory.masks, row, written)
    if number != DECLINED and number == memory.summaries.size:
        _summarise(memory, append(memory.summaries), is_accepting(row.state))
    return number


@kernel
def allows(memory: Memory, mask: Words, token: int) -> bool:
    return 0 <= token < memory.vocab_size and has_bit(mask, token)
