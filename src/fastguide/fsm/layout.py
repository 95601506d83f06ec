"""The layout of an FSM's tables, which are one run of int32, and of a row of `states`.

The machine reads a token's bytes. An *entry* in its tables is a state or, if negative, `~action`;
an action works on the stack or the counter, and leads to another entry.

A string, an array or an object is a *frame*: it is entered by a call, and its states are shared by
all its callers. So a state's mask admits every token that can leave the frame, and lists those as
*suffixes*. For each place to return to, a *verdict* says whether a suffix fits there, does not, or
leaves that frame too, as a shorter suffix.
"""

# The header. Each table's field holds its offset from the header's start.
COLUMNS = 0
STATE_COUNT = 1
NAMED_COUNT = 2
SUFFIX_COUNT = 3
MOVES = 4  # An entry for each state and column. Column 0 is for tokens without text.
NAMED = 5  # The stop tokens and the named ones, which have the last columns.
INFO = 6
ACTIONS = 7
RETURNS = 8  # An entry for each place to return to.
VERDICTS = 9
SUFFIX_TOKENS = 10
LISTS = 11
MASKS = 12
BYTE_COLUMNS = 16  # The header ends with each byte's column.
HEADER_LENGTH = BYTE_COLUMNS + 256

# The states that every FSM starts with. Each allows only stop tokens.
DEAD = 0  # After an illegal token.
DONE = 1  # After a stop token.
COMPLETE = 2  # Nothing can follow the text.
BY_BYTES = 3  # Only in a named token's column: read its bytes instead.
FIRST_STATE = 4

# A state's info.
MASK_START = 0
LIST_START = 1
LIST_LENGTH = 2
SETTLED = 3  # Itself, or DEAD if no tokens can finish it.
INFO_LENGTH = 4

# An action is one of these kinds, an entry, and an operand.
RETURN = 0
CALL = 1  # The operand is the place to return to.
SET = 2  # The counter becomes the operand.
COUNT = 3  # Unless the counter is 0, it falls by one, and the operand is the entry to take.
ACTION_LENGTH = 3

FITS = -1
FAILS = -2

# A row of `states`. The places to return to follow, and then each one's saved counter.
BASE = 0  # Where the FSM's header is in the buffer, or UNGUIDED.
STATE = 1
DEPTH = 2
COUNTER = 3
STACK = 4

UNGUIDED = -1
