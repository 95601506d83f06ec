"""Regular expressions. `reader` turns each dialect into a tree, and `lowering` into an expression.

`python` serves `Grammar.regex`, `ecma` serves JSON Schema, and `terminals` serves Lark.
"""
