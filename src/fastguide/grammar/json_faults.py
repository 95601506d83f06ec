"""Saying why a text is not JSON, in terms of what its writer probably did."""

import json
import re
import unicodedata

_FILE_NAME = re.compile(r"[^\n\"{\[]{0,300}\.(?:json|jsonc|ya?ml|schema|txt)|[.~]?/[\w./-]+", re.I)
_ADDRESS = re.compile(r"https?://\S+")
_YAML = re.compile(r"(?:#.*\n\s*)*(?:---|%YAML|[\"']?[\w$-]+[\"']?:(?:\s|$))")
_INVISIBLE_CATEGORIES = ("Cc", "Cf", "Zs", "Zl", "Zp")
_LOOKED_AT = 4096

# By what stands where the parser stopped.
_CAUSES = {
    ("//", "/*", "#"): "JSON has no comments, so remove this one",
    ("```", "~~~"): "remove the code fence around it",
    ("'",): "JSON's strings have double quotes; pass a dict itself, or its json.dumps",
    ("\u201c", "\u201d", "\u2018", "\u2019"): 'replace the curly quotes with "',
    ("True", "False", "None"): "JSON writes true, false and null in lower case",
}


def explain(error: json.JSONDecodeError) -> str:
    text, rest = error.doc, error.doc[error.pos : error.pos + _LOOKED_AT]
    start = text.strip()[:_LOOKED_AT]
    if not start:
        return "it is empty"
    if _ADDRESS.fullmatch(start):
        return "it looks like an address, and nothing is fetched; download it first"
    if _FILE_NAME.fullmatch(start):
        return f"it looks like a file name, and a file needs a Path: pass Path({start!r})"
    if _YAML.match(start):
        return "it looks like YAML, which is read only from the Path of a .yaml or .yml file"
    fault = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    cause = _cause(text[: error.pos].rstrip(), rest, error.msg)
    return f"{fault}; {cause}" if cause else fault


def _cause(before: str, rest: str, message: str) -> str | None:
    if not rest:
        return "the text ends too early"
    if unicodedata.category(rest[0]) in _INVISIBLE_CATEGORIES and rest[0] not in " \t\r\n":
        name = unicodedata.name(rest[0], "a control character")
        return f"remove the invisible character U+{ord(rest[0]):04X} ({name})"
    if before.endswith(",") and rest[0] in "]}":
        return "remove the comma before the closing bracket"
    if "escape" in message:
        return "a backslash in a string is written twice"
    return next((cause for starts, cause in _CAUSES.items() if rest.startswith(starts)), None)
