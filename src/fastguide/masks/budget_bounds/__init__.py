"""A state's *structural bound*: a count of tokens, found from its parts, that reaches its end.

It is looser than what the search in `budget/` finds, and costs next to nothing, so a budget that
is far from binding needs no search. It is the length of a real way to the end, and some token
always lowers it by one or more. So a sequence that relied on it can always keep to it.
"""
