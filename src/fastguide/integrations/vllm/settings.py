"""What a vLLM server's processes share through their environment, and their logger."""

import logging
import multiprocessing
import os
import secrets
import sys
import tempfile
from pathlib import Path

SWITCH = "FASTGUIDE_VLLM_BACKEND"
FINISH = "FASTGUIDE_VLLM_FINISH"
LIKE_XGRAMMAR = "FASTGUIDE_VLLM_LIKE_XGRAMMAR"
DRAFT_METHOD = "fastguide"
_METRICS_FOLDER = "_FASTGUIDE_VLLM_METRICS"

logger = logging.getLogger("vllm.fastguide")  # Only the loggers under "vllm" have a handler.


def metrics_folder() -> tuple[Path, bool]:
    """Where a server's processes write their metrics, and whether this one chose the place."""
    inherited = os.environ.get(_METRICS_FOLDER, "")
    ending = f"-{os.getpid()}"
    # An engine's processes come from `multiprocessing`. Any other child is a server of its own.
    is_engine = multiprocessing.parent_process() or "--multiprocessing-fork" in sys.orig_argv
    if not inherited.endswith(ending) and not (inherited and is_engine):
        name = f"fastguide-metrics-{secrets.token_hex(8)}{ending}"
        os.environ[_METRICS_FOLDER] = os.path.join(tempfile.gettempdir(), name)
    folder = Path(os.environ[_METRICS_FOLDER])
    return folder, folder.name.endswith(ending)
