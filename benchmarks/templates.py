"""How many real chat templates' tool calls come back through a guide, in the format it finds."""

import argparse
import collections
from pathlib import Path

from transformers import AutoTokenizer

from benchmarks import report
from harness import inputs, templates

OUTCOMES = ("round trip", "refused", "wrong")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=inputs.data_folder())
    parser.add_argument("--sets", default="*", help="a pattern for the folders in chat_templates/")
    parser.add_argument("--failures", action="store_true", help="say what went wrong with each")
    arguments = parser.parse_args()
    folders = (
        sorted(arguments.data.glob(f"chat_templates/{arguments.sets}")) if arguments.data else []
    )
    if not folders:
        parser.exit(message="skipped: set --data to a folder that holds chat_templates/\n")
    tokenizer = AutoTokenizer.from_pretrained(inputs.SMOLLM)
    rows = []
    for folder in folders:
        counts = collections.Counter[str]()
        for path in sorted(folder.glob("*.jinja")):
            outcome, detail = templates.judge(path.read_text("utf-8"), tokenizer)
            counts[outcome] += 1
            if detail and arguments.failures:
                print(f"{path.stem}, {outcome}: {detail[:900]}", flush=True)
        found = [counts[each] for each in OUTCOMES]
        rows.append(
            [folder.name, counts.total(), sum(found), *found, f"{found[0] / sum(found):.1%}"]
        )
    report.print_table(["Set", "templates", "that render a call", *OUTCOMES, "share"], rows)


if __name__ == "__main__":
    main()
