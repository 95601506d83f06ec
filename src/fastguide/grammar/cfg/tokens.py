"""Tokens in a rule: `<name>`, `<[id]>`, and sets of them."""

import re

from fastguide.errors import UnsupportedError
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression


def read_token(written: str) -> Expression:
    number = re.fullmatch(r"<\[([0-9]{1,9})\]>", written)
    if not number and written.startswith(("!", "<[")):
        raise UnsupportedError("sets of tokens are not supported")
    return ex.NamedToken(int(number[1]) if number else written)


def token_set(members: list[int], is_negated: bool) -> Expression:
    if is_negated:
        raise UnsupportedError("sets of tokens are not supported")
    return ex.union(*map(ex.NamedToken, members))


def within(text: Expression, count: int) -> Expression:
    raise UnsupportedError("max_tokens= is not supported; bound the length with {m,n}")
