import pytest

from fastguide.decoding import row_drafter


@pytest.fixture(autouse=True)
def _nothing_learnt():
    """Drafters learn from every output, and the number of passes depends on them."""
    row_drafter._shared.clear()
