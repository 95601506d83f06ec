"""Stored pickles name this module."""

from fastguide.decoding.hf.processor import GuideProcessor as GuideProcessor
