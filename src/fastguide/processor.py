"""Stored pickles name this module."""

from fastguide.decoding.processor import GuideProcessor as GuideProcessor
