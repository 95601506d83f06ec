"""Putting the GPU's results into the docs."""

import pytest

from benchmarks import gpu, refresh

RESULTS = ["A card.\n", "| new |\n| --- |\n| \\1 |\n"]
START = "## Before\n\n### Results\n\nKept.\n\n## On a GPU\n\nThe method.\n\n### Results\n\n"


@pytest.mark.parametrize("rest", ["", "\n## After\n\n| kept |\n| --- |\n"])
def test_results_replace_the_stub_and_then_each_other(rest):
    page = gpu.with_results(f"{START}It is unmeasured.\n{rest}", RESULTS)
    assert page == f"{START}A card.\n\n| new |\n| --- |\n| \\1 |\n{rest}"
    assert gpu.with_results(page, ["Another card.\n"]) == f"{START}Another card.\n{rest}"


@pytest.mark.parametrize("page", ["## Other\n### Results\n", "## On a GPU\n## Next\n### Results\n"])
def test_a_page_with_no_place_for_results_is_refused(page):
    with pytest.raises(ValueError, match="On a GPU"):
        gpu.with_results(page, RESULTS)


def test_the_docs_have_a_place_that_other_benchmarks_leave_alone():
    page = gpu.with_results(refresh.PAGE.read_text("utf-8"), RESULTS)
    assert "\n".join(RESULTS) in page
    assert gpu.SECTION not in dict(refresh.commands_of(page))
