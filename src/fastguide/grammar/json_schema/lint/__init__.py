"""Reviewing a schema as users write it: other dialects' spellings, and likely mistakes."""
