"""The Python type, choices or tools that a grammar was made from. Masks never need them."""

import contextlib
import pickle


class Origin:
    """It pickles as bytes that are opened on first use, so any process can load it."""

    def __init__(self, value: object) -> None:
        self._value = value
        self._packed = b""

    def get(self) -> object:
        if self._value is None:
            try:
                self._value = pickle.loads(self._packed)
            except Exception as error:
                raise TypeError(
                    "this guide was unpickled without its Python type; "
                    "define that type at the top level of a module that can be imported here"
                ) from error
        return self._value

    def __getstate__(self) -> dict[str, object]:
        packed = self._packed
        with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):  # A local class.
            packed = packed or pickle.dumps(self._value)
        return {"_value": None, "_packed": packed}
