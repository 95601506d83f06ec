"""The options of `Grammar.json`."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from fastguide import limits
from fastguide.errors import LimitError
from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema.syntax import STYLES

KeyOrder: TypeAlias = Literal["required", "schema", "any"]
KEY_ORDERS = get_args(KeyOrder)

# Keywords that only the schemas of Python types have.
HIDDEN_CHECK = "pydantic"
"""Marks a check that pydantic makes, but that its schema does not express."""
AS_OF_NOW = "The bound of this time is the moment at which its grammar was made."
"""A `$comment`, which tells a cache not to keep the grammar."""
NUMBER_TEXT = "pydanticNumber"
"""The string spells a number that satisfies this schema."""
JSON_TEXT = "pydanticJson"
"""The string holds a JSON document that satisfies this schema."""

ANY_ORDER = "fastguideAnyOrder"
"""Marks the objects of a metaschema, whose keys nobody writes in the order that it lists them."""


@dataclass
class Options:
    """How a schema is read. Stored pickles hold these names.

    Nothing changes them. A frozen dataclass would take longer to make, for every schema.
    """

    whitespace: str = "flexible"
    extra_keys: bool | None = None
    key_order: str = "required"
    max_depth: int | None = None
    strict: bool = True
    is_python_type: bool = False
    documents: dict[str, Json] | None = None
    # The rest are for servers, tool calls and structural tags.
    is_xgrammar: bool = False  # Admit only what XGrammar's reading of the schema does.
    allows_point: bool = True  # Whether an integer may be written `1.0`, where its draft allows.
    style: Any = "json"  # The name of one in `styles/`, or a `Markup`.
    has_both_words: bool = False  # Whether `None` and `null` will both do, and so for booleans.
    excludes: tuple[str, ...] = ()  # Texts that no string or key may hold.
    max_whitespace: int | None = None  # The longest run, where that is less than the style's own.

    def __post_init__(self) -> None:
        if not isinstance(self.whitespace, str) or self.whitespace not in STYLES:
            raise ValueError(f"whitespace must be one of {list(STYLES)}, got {self.whitespace!r}")
        if self.extra_keys is not None and not isinstance(self.extra_keys, bool):
            raise TypeError(f"extra_keys must be True, False or None, got {self.extra_keys!r}")
        if self.key_order not in KEY_ORDERS:
            raise ValueError(f"key_order must be one of {list(KEY_ORDERS)}, got {self.key_order!r}")
        if self.max_depth is not None and (type(self.max_depth) is not int or self.max_depth < 0):
            raise ValueError(f"max_depth must be None or an integer from 0, got {self.max_depth!r}")
        if (self.max_depth or 0) > limits.MAX_DEPTH:
            raise LimitError(
                f"max_depth may be at most {limits.MAX_DEPTH}", hint="None sets no limit"
            )

    @property
    def has_distinct_extras(self) -> bool:
        """Whether extra keys are remembered, so that none comes twice."""
        return self.key_order == "any"

    @property
    def closes_objects(self) -> bool:
        if self.extra_keys is None:
            return self.is_python_type or self.is_xgrammar
        return not self.extra_keys
