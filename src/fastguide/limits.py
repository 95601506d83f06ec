"""Bounds on size, work and memory. Set any of them, as in `limits.GUIDE_BYTES = 16 << 20`.

A change holds from the next call on. Work is counted, not timed, so that processes that are given
the same requests decide alike.
"""

# The size of a grammar.

GRAMMAR_BYTES = 4 << 20
"""The text of one schema, regex, grammar or structural tag."""

CHOICE_BYTES = 32 << 20
"""All the texts of one choice. They need no parsing, so there can be more."""

NESTING = 400
"""Arrays and objects within each other, in a schema or a structural tag."""

MAX_DEPTH = 1_000
"""The largest `max_depth`. Each level is lowered on its own."""

MARKER_CHARACTERS = 2_000
"""The total length of the markers and triggers that one free text must avoid."""

# The work of compiling.

SCHEMA_WORK = 250_000
"""Steps spent on combinations in one schema."""

SCHEMA_READING_WORK = 1_500_000
"""All the steps of reading one schema, with or without combinations."""

SCHEMA_ALTERNATIVES = 4_096
"""The branches that one subschema may have once its choices are multiplied out."""

READING_WORK = 1_500_000
"""Steps spent on reading the regexes and rules of one grammar."""

TERMINAL_STATES = 20_000
"""The states of a regex that must be built in full, as a terminal with lookarounds must."""

GROUP_VALUES = 256
"""The texts of a group that a back-reference repeats. The regex is written out for each."""

LEFT_RECURSION_STEPS = 200_000
"""The alternatives that may replace a group of rules that can all start with each other."""

WORK_PER_LOAD = 12_000_000
"""Derivatives and search steps in checking that a new grammar's texts are not empty."""

FSM_STATES = 200_000
"""The states of one FSM."""

# The work of a step.

WORK_PER_CALL = 20_000_000
"""Derivatives and search steps in one mask or advance."""

WORK_PER_TOKEN = 200_000
"""The same, on average along a sequence. It may run ahead of this by `WORK_PER_CALL`."""

RECURSION_DEPTH = 20_000
"""Nested calls in a kernel. Deep ones run on a thread of their own, with a stack to match."""

# Memory.

GUIDE_BYTES = 128 << 20
"""One guide's states, transitions and masks. Beyond this, they are cleared."""

AUTOMATON_BYTES = 512 << 20
"""The same, when the sequences under way need more than that."""

BUDGET_MASK_BYTES = 16 << 20
"""One guide's masks that a token budget has narrowed. The oldest are dropped."""

LEXEME_CACHE_BYTES = 256 << 20
"""One vocabulary's shared masks. They are cleared when they are full."""

DEVICE_MASK_BYTES = 128 << 20
"""One vocabulary's mask rows on one device. They are cleared when they are full."""

KV_CACHE_BYTES = 4 << 30
"""The keys and values that are kept for one model between calls. A call may use more."""

GUIDE_CACHE_BYTES = 256 << 20
"""The guides that a server, or one generator, keeps. Those used longest ago are dropped."""

FSM_BYTES = 256 << 20
"""The default size of one precomputed FSM and of an arena, and the room for batches' FSMs."""
