import pytest

from fastguide.generation import guesses


@pytest.fixture(autouse=True)
def _nothing_learnt():
    """Guesses learn from every output, and the number of passes depends on them."""
    guesses._tables.clear()
