"""The kinds of expression, shared by the front ends and the automaton.

There are two levels. A grammar is an expression over bytes. A `TEXT` holds a regular expression
over code points, and says how they are spelled in bytes. `WORDS`, `CONCAT`, `UNION` and `REPEAT`
serve both levels; `RULE` and `TEXT` are for bytes; the rest are for code points.

`AND`, `NOT`, `LENGTH` and `CONTEXT` stand last in their text, or in the condition of an `AHEAD`,
so that a lookahead inside them sees all the text that follows.
"""

NOTHING = 0  # Matches no text.
BLANK = 1  # Matches the empty text.
CHARS = 2  # One code point of a set. Data: the sorted points where membership flips.
WORDS = 3  # One of some sorted strings. Data: the offset of each and of the end, then the symbols.
CONCAT = 4
UNION = 5
REPEAT = 6  # The operand, `low` to `high` times.
AND = 7
NOT = 8
LENGTH = 9  # The operand's texts of `low` to `high` code points.
AHEAD = 10  # Consumes nothing; all the rest of the text must match the operand.
BEHIND = 11  # Consumes nothing; `low` has a bit for each context in which it matches.
CONTEXT = 12  # Tracks the context for the first operand. The second is a concatenation of sets,
#               and bit i of the context says whether the last code point was in the i-th.
TEXT = 13  # The operand's texts in the encoding `low`.
RULE = 14  # A reference to the operand, which may contain this rule, though not at its start.
PARTIAL = 15  # Only in states: a `TEXT` in the middle of a code point.
DATA = 16  # Only in the arena: the integers behind `CHARS` and `WORDS`.

UTF8 = 0
QUOTED = 1  # UTF-8 with JSON's escapes, up to and including a closing quote.

UNBOUNDED = 2**31 - 1
CONTEXT_SETS = 5
EVERY_CONTEXT = 2**2**CONTEXT_SETS - 1

SURROGATES_START = 0xD800
SURROGATES_END = 0xE000
UNICODE_END = 0x110000
