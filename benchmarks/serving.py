"""Serving: each virtual user sends a plain request, a choice, `json_object` and a schema.

By default it starts `vllm serve` on loopback for each mode. Guided and unguided rounds take turns
on each server, so that a mode is compared with its own server in the same minutes.
"""

import argparse
import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.load import Load, Round, Users
from benchmarks.tasks import FASTGUIDE_MODES, STOCK_MODES
from harness import inputs, vllm_server

MODES = (*FASTGUIDE_MODES, *STOCK_MODES)


@contextlib.contextmanager
def server_for(mode: str, arguments: argparse.Namespace) -> Iterator[str]:
    if arguments.url:
        yield arguments.url
        return
    flags = ["--structured-outputs-config", json.dumps({"backend": mode})] * (mode in STOCK_MODES)
    flags += ["--logits-processors", vllm_server.PROCESSOR] * (mode == "fastguide-processor")
    if arguments.image and "SmolVLM" in arguments.model:
        flags += ["--mm-processor-kwargs", '{"do_image_splitting": false}']
    switch = {"FASTGUIDE_VLLM_BACKEND": str(int(mode == "fastguide-backend"))}
    with vllm_server.serve(arguments.model, flags, switch) as server:
        yield server.url


def summarise(rounds: list[Round], unguided: list[Round]) -> dict[str, Any]:
    replies = [reply for each in rounds for reply in each.replies]
    errors, seconds = sum(each.errors for each in rounds), sum(each.seconds for each in rounds)
    durations = [reply.duration for reply in replies] or [np.nan]
    verdicts = [reply.is_valid for reply in replies if reply.is_valid is not None]
    ratios = [a.tokens_a_second / b.tokens_a_second for a, b in zip(rounds, unguided, strict=True)]
    return {
        "first token p50, s": np.median([reply.first_token for reply in replies] or [np.nan]),
        **{
            f"response {name}, s": np.percentile(durations, rank)
            for name, rank in (("min", 0), ("p50", 50), ("p95", 95), ("p99", 99))
        },
        "requests/s": len(replies) / seconds,
        "tokens/s": sum(reply.tokens for reply in replies) / seconds,
        "of unguided": np.mean(ratios),
        "spread": np.ptp(ratios),
        "valid": sum(verdicts) / max(len(verdicts) + errors, 1),
        "errors": errors,
    }


def measure(mode: str, loads: dict[str, Load], arguments: argparse.Namespace) -> Iterator[Any]:
    with server_for(mode, arguments) as url:
        key = os.environ.get("OPENAI_API_KEY", "none") if arguments.url else "none"
        for index, (label, load) in enumerate(loads.items()):
            rounds: dict[str, list[Round]] = {"unguided": [], mode: []}
            if index == 0:  # Untimed, for what each side builds on first use.
                Users(url, key, arguments.model, mode, load._replace(image=None)).run()
            for number in range(arguments.rounds):
                for side in list(rounds)[:: -1 if number % 2 else 1]:
                    rounds[side].append(Users(url, key, arguments.model, side, load).run())
            for side in list(rounds)[mode != arguments.modes[0] :]:
                yield {"mode": side, "load": label} | summarise(rounds[side], rounds["unguided"])


def loads_of(arguments: argparse.Namespace) -> dict[str, Load]:
    rest = arguments.image, arguments.new_schemas, arguments.equal_lengths, arguments.timeout
    if arguments.rate:
        load = Load(arguments.users or 16, None, arguments.rate, *rest)
        return {f"{arguments.rate:g} users a second": load}
    return {
        f"{n} at once": Load(arguments.users or n, n, None, *rest) for n in arguments.concurrency
    }


def image_size(text: str) -> tuple[int, int]:
    width, height = map(int, text.split("x"))
    return width, height


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=inputs.SMOLLM)
    parser.add_argument("--url", help="of a running server, up to /v1; name its one mode")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    pace = parser.add_mutually_exclusive_group()
    pace.add_argument("--concurrency", nargs="+", type=int, default=[8], help="a sweep")
    pace.add_argument("--rate", type=float, help="new users a second")
    parser.add_argument("--users", type=int, help="in a round; by default the concurrency, or 16")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--new-schemas", action="store_true", help="a new schema for each request")
    parser.add_argument("--equal-lengths", action="store_true", help="ignore the stop token")
    parser.add_argument("--image", type=image_size, metavar="512x512", help="for a vision model")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one request")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    if arguments.url and len(arguments.modes) != 1:
        parser.error("with --url, name the server's mode in --modes")
    report.print_setting(*() if arguments.url else ("vllm", "xgrammar", "llguidance"))
    loads, results = loads_of(arguments), []
    for mode in arguments.modes:
        try:
            results += measure(mode, loads, arguments)
        except RuntimeError as error:
            print(f"{mode} is left out: {str(error).splitlines()[-1]}\n")
    if not results:
        parser.exit(1, "no server started\n")
    rows = ([v if type(v) is str else report.figure(v) for v in row.values()] for row in results)
    report.print_table(list(results[0]), rows)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2))
    if arguments.chart:
        panels = {
            f"{column}, {label}": {r["mode"]: r[column] for r in results if r["load"] == label}
            for label in loads
            for column in ("tokens/s", "response p50, s", "valid")
        }
        report.save_chart(arguments.chart, panels, "", is_logarithmic=False)


if __name__ == "__main__":
    main()
