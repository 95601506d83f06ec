"""Tables and charts of results."""

import importlib
import os
import platform
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path


def use_one_thread() -> None:
    """Call before any engine is imported."""
    for variable in ("OMP_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[variable] = "1"
    os.environ["TOKENIZERS_PARALLELISM"] = "false"


def _version(package: str) -> str:
    """A package on PYTHONPATH may have no metadata, and ROCm's Triton has it under another name."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return getattr(importlib.import_module(package), "__version__", "of an unknown version")


def setting(*packages: str) -> str:
    processor = platform.processor()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        names = (line for line in cpuinfo.read_text().splitlines() if line.startswith("model name"))
        processor = next(names, processor).partition(": ")[2]
    versions = ", ".join(f"{name} {_version(name)}" for name in ("fastguide", *packages))
    return f"{processor}, {os.cpu_count()} cores; Python {platform.python_version()}; {versions}"


def print_setting(*packages: str) -> None:
    print(f"{setting(*packages)}\n")


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False) + "\n"


def figure(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---", *["---:"] * (len(header) - 1)], *rows)
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(table(header, rows), flush=True)


def save_chart(
    path: Path,
    panels: Mapping[str, Mapping[str, float]],
    axis_label: str,
    is_logarithmic: bool = True,
) -> None:
    """One panel of horizontal bars for each title."""
    from matplotlib.figure import Figure

    chart = Figure(figsize=(4 * len(panels), 3), layout="constrained")
    for axes, (title, bars) in zip(
        chart.subplots(1, len(panels), sharey=True), panels.items(), strict=True
    ):
        colours = ["#d9480f" if name.startswith("fastguide") else "#868e96" for name in bars]
        drawn = axes.barh(list(bars), list(bars.values()), color=colours, log=is_logarithmic)
        axes.bar_label(drawn, [figure(value) for value in bars.values()], padding=3, fontsize=9)
        axes.set(title=title, xlabel=axis_label, ylim=(len(bars) - 0.4, -0.6))
        least, most = min(bars.values()), max(bars.values())
        axes.set_xlim((least / 3, most * 8) if is_logarithmic else (0, most * 1.2))
        axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=110)
