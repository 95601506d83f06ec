"""Token budgets: how few tokens can finish a state, and the masks that leave room for them.

Its kernels are compiled only for those who use them, so it is imported where it is needed.
"""
