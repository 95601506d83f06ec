"""Names of packages, and attributes, that are made on first use."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def exports(
    package: str, names_by_module: Mapping[str, str]
) -> tuple[list[str], Callable[[str], object]]:
    """A package's `__all__` and `__getattr__`, from the names in each of its modules.

    A module's names are parted by spaces.
    """
    homes = {name: home for home, names in names_by_module.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{package}.{homes[name]}"), name)
        return vars(sys.modules[package]).setdefault(name, value)

    return sorted(homes), load


class cached_property(Generic[T]):  # noqa: N801
    """As that of `functools`, but without Python 3.11's lock, which a fork can leave held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
