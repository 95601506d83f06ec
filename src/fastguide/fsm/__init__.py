"""A grammar's whole automaton as tables on a device, so that a step needs no host.

Its kernels are compiled only for those who use them, so it is imported where it is needed.
"""
