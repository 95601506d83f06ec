"""Precomputing on another thread, for hosts that must not wait."""

import logging
import threading
from collections.abc import Callable

from fastguide.decoding.matcher import Rules
from fastguide.device.token_fsm import TokenFSM
from fastguide.errors import LimitError
from fastguide.native.locks import new_lock

logger = logging.getLogger("fastguide")
_idle = new_lock(is_reentrant=False)


def fsm_if_ready(rules: Rules, precompute: Callable[[Rules], TokenFSM]) -> TokenFSM | None:
    """None for now, or for ever if `rules.lacks_fsm`. Ask again at each step.

    Only one is made at a time, and nothing is queued, so none is made for a request that has gone.
    """
    if rules.fsm is None and not rules.lacks_fsm and _idle.acquire(blocking=False):
        threading.Thread(target=_work, args=(rules, precompute), name="fastguide-fsm").start()
    fsm: TokenFSM | None = rules.fsm
    return fsm


def _work(rules: Rules, precompute: Callable[[Rules], TokenFSM]) -> None:
    try:
        rules.fsm = rules.fsm or precompute(rules)
    except Exception as error:
        rules.lacks_fsm = True
        level = logging.DEBUG if isinstance(error, LimitError) else logging.WARNING
        logger.log(level, "a guide stays on the host: %s", error)
    finally:
        _idle.release()
