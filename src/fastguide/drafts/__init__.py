"""Guessing a row's next tokens, each with its chance. A wrong guess only costs time.

A few candidates come from the prompt, from the mask and from earlier outputs. A log-linear model
ranks them, and learns from each token that a row takes. Its kernels are compiled only for those who
use them, so it is imported where it is needed.
"""
