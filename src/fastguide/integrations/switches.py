"""Settings that a server takes from its environment."""

import os


def is_on(variable: str) -> bool:
    value = os.environ.get(variable, "").lower()
    if value not in ("", "0", "false", "1", "true"):
        raise ValueError(f"{variable} must be 1 or 0, got {value!r}")
    return value in ("1", "true")
