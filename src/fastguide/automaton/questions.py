"""What an arena remembers about a node. Each question adds its subject, so the ranges lie apart.

Below the first, a question is a derivative's symbol and context.
"""

STEP = 1 << 26  # And a symbol.
LEXEME = 1 << 27  # And what its entry holds.
ROW_WITHIN = 1 << 28  # And a length.
ALPHABET = 3 << 27  # And its number.
UNFOLD = 1 << 29  # Those just above it belong to `ahead`.
SEQUEL = 1 << 30  # And the number of the earlier entry.
TOKEN = -(1 << 31)  # And its id.
