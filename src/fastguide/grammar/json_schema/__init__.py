"""JSON Schema, in three stages: `resolve` references, `normalise` keywords, `lower` to expressions.

Before them, `reading` makes a document of what users pass: `python_types` describes a type, and
`lint` reviews a schema. `styles` has the spellings other than JSON, for the last stage.

A stage imports only from the stages before it, and from the other modules here. Those hold the
options and the text of JSON's punctuation, numbers and formats, and import from no stage.
"""

from fastguide.grammar.json_schema.lower.lowering import (
    explain_unsatisfiable,
    lower_schema,
    prelude,
)
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.reading import read_documents, read_schema

__all__ = [
    "Options",
    "explain_unsatisfiable",
    "lower_schema",
    "prelude",
    "read_documents",
    "read_schema",
]
