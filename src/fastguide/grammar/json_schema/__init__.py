"""JSON Schema, in three stages: resolve references, normalise keywords, lower to expressions."""

from fastguide.grammar.json_schema.lowering import explain_unsatisfiable, lower, prelude
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.source import read_documents, read_schema

__all__ = ["Options", "explain_unsatisfiable", "lower", "prelude", "read_documents", "read_schema"]
