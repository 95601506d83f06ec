"""Checks, at start-up, of the parts of a host that an adapter relies on and the host may change."""

import inspect
from collections.abc import Callable

from fastguide.errors import incompatible_version


def check_attributes(host: str, owner: object, *names: str) -> None:
    if missing := [name for name in names if not hasattr(owner, name)]:
        raise incompatible_version(host, f"{_name_of(owner)} lacks {', '.join(missing)}")


def check_parameters(host: str, function: Callable[..., object], *names: str) -> None:
    parameters = inspect.signature(function).parameters
    if missing := [name for name in names if name not in parameters]:
        raise incompatible_version(host, f"{_name_of(function)} does not take {', '.join(missing)}")


def _name_of(thing: object) -> str:
    return getattr(thing, "__qualname__", type(thing).__qualname__)
