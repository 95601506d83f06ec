"""Building a compiled guide's FSM: at once, or on another thread for hosts that must not wait."""

import logging
import threading
from typing import TYPE_CHECKING

from fastguide.decoding.compiled import CompiledGuide
from fastguide.errors import LimitError
from fastguide.native.locks import Rank, new_lock

if TYPE_CHECKING:
    from fastguide.fsm.builder import Tables

logger = logging.getLogger("fastguide")
_lock = new_lock(Rank.FSM_WORKER)
_worker = threading.Thread()


def fsm_of(compiled: CompiledGuide, waits: bool) -> "Tables | None":
    """None if the grammar has no FSM, or not yet. Without `waits`, ask again at each step.

    Only one is made at a time, and nothing is queued, so none is made for a request that has gone.
    """
    global _worker
    if compiled.fsm is None and waits:
        _build(compiled)
    elif compiled.fsm is None:
        with _lock:
            if not _worker.is_alive():
                _worker = threading.Thread(target=_build, args=(compiled,), name="fastguide-fsm")
                _worker.start()
    return None if isinstance(compiled.fsm, Exception) else compiled.fsm


def _build(compiled: CompiledGuide) -> None:
    try:
        compiled.fsm = compiled.fsm or compiled.build_fsm()
    except Exception as error:
        compiled.fsm = error.with_traceback(None)
        level = logging.DEBUG if isinstance(error, LimitError) else logging.WARNING
        logger.log(level, "a guide stays on the host: %s", error)
