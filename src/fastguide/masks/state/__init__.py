"""The mask of one state, put together from cached lexemes and a short list of tokens."""
