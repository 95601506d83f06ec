"""The kinds of expression, shared by the front ends and the automaton.

There are two levels. A grammar is an expression over bytes. A `TEXT` holds a regular expression
over code points, and says how they are spelled in bytes. `WORDS`, `CONCAT`, `UNION` and `REPEAT`
serve both levels, and so does `TRIE`; `RULE`, `TEXT`, the tokens and `UNORDERED` with its parts are
for bytes; the rest are for code points.

`AND`, `NOT`, `LENGTH` and `CONTEXT` stand last in their text, or in the condition of an `AHEAD`,
so that a lookahead inside them sees all the text that follows.
"""

NOTHING = 0  # Matches no text.
BLANK = 1  # Matches the empty text. A token budget must have `low` tokens left there.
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
UNORDERED = 17  # `low` to `high` members, separated and closed. Operands: a `MEMBER` and a `SEEN`.
MEMBER = 18  # The first operand, `low` to `high` times, with flags in `extra`. The second is the
#              next `MEMBER`, or `BLANK`.
LINK = 19  # Operands that belong together.
SEEN = 20  # The `low` values captured so far, and a `LINK` of the separator and the closing.
CAPTURE = 21  # Only in states: the text of a `DISTINCT` member, and all that follows it.
RESIDUE = 22  # ASCII digits whose value is `low` modulo `high`, with the operand before the last
#               few. `extra` is the count of all the digits, and in its low bits, of those few.
FIELDS = 23  # Only in programs: named fields, then `low` to `high` items, between brackets.
#              Operands: the punctuation, an item, the value under any other name, and each field's
#              value. Data: whether each field is required, then the names, listed as in `WORDS`.
#              The punctuation links an opening, the rest of an empty whole, what leads the first
#              member, what follows a name, a separator and a closing. Names are `QUOTED`.
TABLE = 24  # A deterministic automaton. Data: a row for each state, with its shortest and longest
#             length, its count of runs, and each run's first code point and target row, or -1.
TOKEN = 25  # The token `low` itself, whatever it spells. Its symbol is `FIRST_TOKEN + low`.
TOKEN_SET = 26  # Any one token of a set. Data: the sorted ids where membership flips.
TRIE = 27  # Only in the arena: the symbol `extra` and then the first operand, or else the second.

TABLE_HEADER = 3
FIRST_TOKEN = 256

# The flags of a member.
IN_ORDER = 1  # It cannot come after a later member. Such members are the first of their chain.
DISTINCT = 2  # Its first text differs in value from that of every other distinct member so far.
#               It must have `high` values that no other member can use up.
IN_TURN = 4  # It cannot come while an earlier member with this flag still has to.

FRAME = 1
"""None of the texts is the start of another. It is the `low` of such a `CONCAT` in a program, and
the `extra` of a `REPEAT`, from 1 to 1, that an FSM's arena wraps around one."""

PLACES_BITS = 8

UTF8 = 0
QUOTED = 1  # UTF-8 with JSON's escapes, up to and including a closing quote.

UNBOUNDED = 2**31 - 1
CONTEXT_SETS = 5
EVERY_CONTEXT = 2**2**CONTEXT_SETS - 1

SURROGATES_START = 0xD800
SURROGATES_END = 0xE000
UNICODE_END = 0x110000
