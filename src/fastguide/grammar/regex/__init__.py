"""Regular expressions: Python's dialect for `Grammar.regex`, and ECMA-262 for JSON Schema."""
