"""The tokens that rows have taken, as a tree, so that beams and drafts share their past.

A row points to its newest step, and each step to the one before. `users` counts those pointers.
A step that has none is on the free list, which is linked through `parent`.
"""

from fastguide.native import I32, I64, Record, Table, append, kernel, record

NO_STEP = -1
_FIRST_STEPS = 1024  # Growing takes as long as several steps, and untouched memory is free.


@record
class Step(Record):
    state: I64  # The row's state before it took the token.
    token: I32
    parent: I32
    users: I32
    child: I32  # Scratch, for walking forwards.


@record
class History(Record):
    free: I64
    has_errors: I64  # Whether any row has ever reached a limit.
    steps: Table[Step]

    def __init__(self) -> None:
        super().__init__(steps=_FIRST_STEPS)
        self.free = NO_STEP

    def make_room(self) -> None:
        """Make room for one more step."""
        if self.steps.size == self.steps.capacity and self.free == NO_STEP:
            self.resize("steps", self.steps.next_capacity())

    def copy(self) -> "History":
        twin = self.shallow_copy()
        twin.resize("steps", self.steps.capacity)
        return twin


@kernel
def has_room(history: History) -> bool:
    return history.free != NO_STEP or history.steps.size < history.steps.capacity


@kernel
def add_step(history: History, parent: int, state: int, token: int) -> int:
    """Append a step, and return it.

    The new step takes over the caller's use of `parent`. There must be room.
    """
    index = history.free
    if index == NO_STEP:
        index = append(history.steps)
    else:
        history.free = history.steps[index].parent
    step = history.steps[index]
    step.state = state
    step.token = token
    step.parent = parent
    step.users = 1
    return index


@kernel
def move_use(history: History, old: int, new: int) -> None:
    """One user leaves the step `old` for `new`. Either may be NO_STEP."""
    steps = history.steps
    if new != NO_STEP:
        steps[new].users += 1
    while old != NO_STEP and steps[old].users == 1:
        parent = steps[old].parent
        steps[old].parent = history.free
        history.free = old
        old = parent
    if old != NO_STEP:
        steps[old].users -= 1
