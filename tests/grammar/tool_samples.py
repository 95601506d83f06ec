"""Tools, a vocabulary with the families' special tokens, and walks, for the tests of tool calls."""

import functools
import random

import xgrammar

from fastguide import Guide, Vocabulary

FAMILIES = [
    *("cohere", "deepseek_r1", "deepseek_v3_1", "deepseek_v3_2", "deepseek_v4", "deepseek_v4_1"),
    *("exaone", "gemma_4", "glm_4_7", "harmony", "kimi", "kimi_k3", "llama", "mimo", "minimax"),
    *("minimax_m3", "qwen_3", "qwen_3_5", "qwen_3_coder"),
]
SPECIALS = [
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "｜DSML｜", "]<]minimax[>["),
    *("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "<|open|>", "<|close|>", "<|sep|>"),
    *('<|"|>', "<|tool_call>", "<tool_call|>", "<|channel>", "<channel|>", "<|python_tag|>"),
    *("<|channel|>", "<|message|>", "<|constrain|>", "<|start|>", "<|end|>", "<|call|>"),
    *(f"<｜tool▁{each}▁{end}｜>" for each in ("call", "calls") for end in ("begin", "end")),
    *(f"<|tool_{each}_{end}|>" for each in ("call", "calls_section") for end in ("begin", "end")),
    *(
        "<｜tool▁sep｜>",
        "<|tool_call_argument_begin|>",
        "<minimax:tool_call>",
        "</minimax:tool_call>",
        "<ctrl3>",
        "<ctrl4>",
    ),
]
# Pieces that a reader could take for markup or for another type, if a string were to hold them.
_TRAPS = ["</parameter>", "<parameter=", "</function>", "</invoke>", "</cofl:value>", "<cofl:value"]
_TRAPS += ["null", "true", "12", "\n", '\\"', "\\n", "\\/", "\\u00e9", "é", "{}", "[]", "', ", '",']


def object_of(required=None, **properties):
    return {"type": "object", "properties": properties, "required": required or list(properties)}


def tool(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


SCHEMAS = {
    "find": object_of(
        ["query", "unit"],
        query={"type": "string"},
        days={"type": "integer", "minimum": -2, "maximum": 14},
        unit={"enum": ["C", "F"], "type": "string"},
        exact={"type": "boolean"},
        note={"type": ["string", "null"]},
    ),
    "finder": object_of(
        ["at"],
        at=object_of(x={"type": "number", "minimum": 0, "maximum": 2}, name={"type": "string"}),
        ids={"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": 3},
        tags={"type": "array", "items": object_of(text={"type": "string"})},
    ),
    "now": object_of(),
}
TOOLS = [tool(name, schema) for name, schema in SCHEMAS.items()]

DEMANDING = object_of(
    code={"type": "string", "pattern": "^[A-Z]{2}[0-9]?$"},
    short={"type": "string", "minLength": 2, "maxLength": 4},
    day={"type": "string", "format": "date"},
    step={"type": "integer", "multipleOf": 7, "not": {"const": 7}},
    either={"anyOf": [{"type": "integer", "minimum": 50}, {"type": "string", "maxLength": 2}]},
    set={
        "type": "array",
        "items": {"type": "string", "pattern": "^[ab]$"},
        "uniqueItems": True,
        "minItems": 2,
    },
)


@functools.cache
def vocabulary(has_specials=True):
    texts = [bytes([byte]) for byte in range(256)] + [each.encode() for each in _TRAPS]
    if not has_specials:
        return Vocabulary([*texts, *map(str.encode, SPECIALS), None], len(texts) + len(SPECIALS))
    named = {name: len(texts) + number for number, name in enumerate(SPECIALS)}
    tokens = [*texts, *[None] * (len(SPECIALS) + 1)]
    return Vocabulary(tokens, len(tokens) - 1, special_tokens=named)


def walks(grammar, count, seed=0, has_specials=True):
    """Random texts, with special tokens by name. A budget brings each to an end."""
    guide, rng = Guide(grammar, vocabulary(has_specials)), random.Random(seed)
    names = {token: name.encode() for name, token in guide.vocabulary.special_tokens.items()}
    for _ in range(count):
        matcher, text = guide.matcher(max_tokens=guide.min_tokens() + rng.randrange(400)), b""
        while not matcher.is_finished:
            allowed = matcher.allowed_tokens()
            liked = rng.choice([_LONG, _LONG, _MARKS, _ASCII])
            token = rng.choice([each for each in allowed if each in liked] or allowed)
            assert matcher.advance(token)
            text += guide.vocabulary.tokens[token] or names.get(token, b"")
        yield text.decode()


_LONG, _MARKS, _ASCII = range(256, 1000), frozenset(b'<>"/,]})'), range(32, 127)


def is_accepted_by(compiled, text):
    matcher = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
    return matcher.accept_string(text) and matcher.is_completed()
