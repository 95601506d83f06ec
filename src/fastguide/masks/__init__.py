"""From automaton states to the tokens that they allow, cached at three levels.

`cache` holds what all grammars on a vocabulary share, `recipes` each state's mask, and `device`
the rows that the logits kernels read.
"""
