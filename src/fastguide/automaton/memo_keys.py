"""The keys of an arena's memo table. All are allocated here, so that no two ranges overlap.

A memo is stored under a node and a 32-bit key. Where a comment names a subject, that is added to
the key. The keys from 0 up to STEP hold a derivative's symbol and context.
"""

TOKEN = -(1 << 31)  # A token id.
BUDGET_MASK = -(1 << 30)  # The tokens that are left.
STEP = 1 << 26  # A byte.
LEXEME = 1 << 27  # The flags of its cache entry.
ROW_WITHIN = 1 << 28  # A length.
ALPHABET = 3 << 27  # Its number.
POOL_BOUND = 3 << 28  # A count of values.
ROW = 5 << 27  # Some bits of its hash.
NEXT_LEXEME = 1 << 30  # The number of the earlier entry.

MAX_POOL_COUNT = (1 << 28) - 1
MAX_ROW_HASH = (1 << 27) - 1

(
    UNFOLD,
    WIDE_SETS,
    UNION_ROW,  # On the DATA that lists some cache entries.
    # For states that hold captured values.
    RELAXED_TEXTS,
    WITH_FORGOTTEN,
    WITH_BARRED,
    # For quick bounds, on a TEXT or on an expression within one.
    OWED,
    # For token budgets, on a state.
    MAX_COST,
    RESERVE_AHEAD,
    BOUND,
    COMPLETION_OWNER,
    COMPLETION_STEP,
    FIRST_TOKEN,
    AFTER_FIRST,
    # For token budgets, on a sharing key.
    SHARED_COMPLETION,
    LAST_SEARCH,
    # For building an FSM.
    PLACED,
    RETURN_PLACE,
    RECOUNTED,
) = range(1 << 29, (1 << 29) + 19)
