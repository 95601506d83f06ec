"""From automaton states to the tokens that they allow, cached at three levels.

`lexeme` holds what all grammars on a vocabulary share, `state` each state's sparse mask, and
`mask_table` the finished rows that the logits kernels read.
"""
