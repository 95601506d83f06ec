"""Packages whose names load on first use."""

import importlib
import sys
from collections.abc import Callable, Mapping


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
