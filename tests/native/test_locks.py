"""The order of the locks, watched in a process that uses every one of them."""

import subprocess
import sys

PROGRAM = """
import threading, types
from fastguide import locks

held, taken = threading.local(), set()

class Watched:
    def __init__(self):
        self.lock = threading.RLock()

    def __enter__(self):
        stack = vars(held).setdefault("stack", [])
        assert self in stack or all(locks.ranks[each] < locks.ranks[self] for each in stack)
        self.lock.acquire()
        stack.append(self)
        taken.add(locks.ranks[self])

    def __exit__(self, *error):
        held.stack.pop()
        self.lock.release()

locks.threading = types.SimpleNamespace(RLock=Watched)

import pickle, torch, fastguide
from fastguide.integrations.request_grammar import Constraint, served_guide

vocabulary = pickle.loads(pickle.dumps(fastguide.Vocabulary([b"a", b"b", None], 2)))
guide = served_guide(Constraint("regex", "a+b"), vocabulary, (2,))
for options in ({"max_tokens": 3}, {"precompute": True}, {"precompute": "background"}):
    batch = fastguide.Batch([guide, fastguide.regex_guide("a", vocabulary)], **options)
    fastguide.clear_caches()
    batch.step(torch.zeros(2, 3), [0, 0])
    assert batch.status == ["running"] * 2 and fastguide.cache_info()
fastguide.Drafter(batch, vocabulary).propose(2)
guide(torch.zeros(1, 1, dtype=torch.long), torch.zeros(1, 1 << 20))
fastguide.Grammar.regex("(?:a|" * 80 + "b" + ")*c" * 80 + "(?=d)d")  # It needs a deep stack.
assert taken == set(locks.Rank) - {locks.Rank.METRICS}, taken  # For vLLM alone.
"""


def test_locks_are_taken_in_order():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
