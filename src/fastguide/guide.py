"""Stored pickles name this module."""

from fastguide.decoding.guide import Guide as Guide
