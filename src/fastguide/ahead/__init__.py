"""What lies ahead of a state: how few tokens can end it, and which bytes it forces.

Its kernels are compiled only for those who use them, so it is imported where it is needed.
"""
