import os

from harness.vllm_server import ENVIRONMENT, use_slot_interface


def pytest_addoption(parser):
    parser.addoption("--interface", choices=["batch-update", "slot"], default="batch-update")


def pytest_configure(config):
    os.environ.update(ENVIRONMENT, VLLM_USE_V2_MODEL_RUNNER="0")
    if config.getoption("--interface") == "slot":
        use_slot_interface()
