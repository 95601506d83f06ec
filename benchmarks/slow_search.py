"""Search regexes, schemas and Lark grammars for those whose steps take the most counted work."""

import argparse
import json

import numpy as np

from benchmarks import report
from fastguide import Vocabulary
from harness import inputs, slow_search


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200, help="grammars to try, of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=3, help="of the costliest, of each kind")
    arguments, rows = parser.parse_args(), []
    vocabulary = Vocabulary.from_tokenizer(inputs.llama3_tiktoken())
    for kind in slow_search.SOURCES:
        tried = slow_search.search(kind, vocabulary, arguments.rounds, arguments.seed)
        findings = {json.dumps(each.source): each for each in tried}
        for source in sorted(findings, key=lambda each: -findings[each].work)[: arguments.show]:
            work, _, _, max_tokens = findings[source]
            print(f"{work:,.0f} with {max_tokens=}: {source}", flush=True)
        works = [each.work for each in findings.values() if np.isfinite(each.work)]
        figures = map(report.figure, np.percentile(works, [50, 90, 100]))
        rows.append([kind, len(findings), *figures, len(findings) - len(works)])
    report.print_table(["Work a step", "loaded", "p50", "p90", "most", "reached a limit"], rows)


if __name__ == "__main__":
    main()
