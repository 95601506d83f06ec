"""What lets vLLM's model runner, which needs Triton, run on a CPU: Triton's own interpreter.

`make test-vllm` installs this as `sitecustomize` beside the newest vLLM, so that each of a server's
processes imports it. With `ASYNC_SCHEDULING=1` in the environment, the engine keeps its async
scheduler, which vLLM turns off on a CPU.
"""

import os
import types
from typing import Any


def interpret_triton() -> None:
    os.environ.update(TRITON_INTERPRET="1", VLLM_USE_V2_MODEL_RUNNER="1")
    import triton.backends
    from triton.runtime.interpreter import InterpreterBuilder

    # vLLM takes Triton to work on a CPU if it has a backend of that name.
    driver = types.SimpleNamespace(is_active=lambda: False)
    triton.backends.backends["cpu"] = types.SimpleNamespace(driver=driver, compiler=None)

    # The interpreter gives a scalar condition `&` a vector an integer type, and then refuses it.
    load = InterpreterBuilder.create_masked_load
    store = InterpreterBuilder.create_masked_store

    def load_with_booleans(builder: Any, pointers: Any, mask: Any, *others: Any) -> Any:
        mask.data = mask.data.astype(bool)
        return load(builder, pointers, mask, *others)

    def store_with_booleans(builder: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        mask.data = mask.data.astype(bool)
        return store(builder, pointers, value, mask, *rest)

    InterpreterBuilder.create_masked_load = load_with_booleans
    InterpreterBuilder.create_masked_store = store_with_booleans


if __name__ == "sitecustomize":
    interpret_triton()
