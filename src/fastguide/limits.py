"""Bounds on work and memory. Work is counted, not timed, so that every process decides alike."""

WORK_PER_CALL = 20_000_000
"""Derivatives and search steps in one mask or advance."""

WORK_PER_LOAD = 12_000_000
"""The same, in checking that a new grammar's texts are not empty."""

RECURSION_DEPTH = 1_500
"""Nested calls in a kernel. They use the C stack, a few hundred bytes each."""

AUTOMATON_BYTES = 512 << 20
"""One guide's states, transitions and masks."""

LEXEME_CACHE_BYTES = 256 << 20
"""One vocabulary's shared masks. The cache starts afresh when it is full."""

DEVICE_MASK_BYTES = 128 << 20
"""One vocabulary's mask rows on one device. They start afresh when they are full."""

FSM_BYTES = 256 << 20
"""The default size of one precomputed FSM, and of an arena of them."""

FSM_STATES = 200_000
"""The states of one FSM. Each takes about two kilobytes while it is explored."""

BUDGET_MASK_BYTES = 16 << 20
"""One guide's masks that a token budget has narrowed. The oldest are dropped."""

GUIDE_CACHE_BYTES = 256 << 20
"""The guides that a server keeps for later requests. Those used longest ago are dropped."""

MAX_DEPTH = 1_000
"""The largest `max_depth`. Each level is lowered on its own."""

SCHEMA_ALTERNATIVES = 4_096
"""The branches that one subschema may have once its choices are multiplied out."""

SCHEMA_WORK = 250_000
"""Steps spent on combinations in one schema. Each takes a few microseconds."""

TERMINAL_STATES = 5_000
"""The states of one Lark terminal. Unlike a regex, it is built in full."""

LEFT_RECURSION_STEPS = 200_000
"""The alternatives that may replace a group of rules that can all start with each other."""

MARKER_CHARACTERS = 2_000
"""The total length of the markers and triggers that one free text must avoid."""
