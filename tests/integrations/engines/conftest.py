import os
import types

from harness.vllm_server import ENVIRONMENT


def pytest_addoption(parser):
    parser.addoption("--interface", choices=["batch-update", "slot"], default="batch-update")


def pytest_configure(config):
    os.environ.update(ENVIRONMENT, VLLM_USE_V2_MODEL_RUNNER="0")
    if config.getoption("--interface") == "slot":
        use_triton_interpreter()


def use_triton_interpreter():
    """vLLM takes Triton to work on a CPU if it has a backend of that name."""
    os.environ.update(TRITON_INTERPRET="1", VLLM_USE_V2_MODEL_RUNNER="1")
    import triton.backends

    driver = types.SimpleNamespace(is_active=lambda: False)
    triton.backends.backends["cpu"] = types.SimpleNamespace(driver=driver, compiler=None)
