"""Train on broken and healthy environments, and count the runs whose findings are right.

Usage:
  diagnosis.py [--tuning] [--seed N] [-k PATTERN] [--verbose]
  diagnosis.py --report

Options:
  --tuning    Run the cases on which the thresholds were chosen, and store nothing.
  --seed N    Seeds below 101 are for tuning [default: 101].
  -k PATTERN  Run only the cases whose names match this regular expression.
  --verbose   Print the findings' messages.

A broken run is right if its summary has the expected code, and a healthy run if its summary has no finding.
"""

import contextlib
import io
import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from diagnosis_cases import HELD_OUT_CASES, TUNING_CASES, Case
from docopt import docopt
from result_store import ResultStore

import unigym

TESTS = Path(__file__).resolve().parent.parent / "tests"
RESULTS = ResultStore("diagnosis", "index", "seed")


def measure_case(case: Case, seed: int) -> tuple[dict, list[dict]]:
    """Return the stored row, and the summary's findings."""
    from mock_unity import create_build

    backend, _, name = case.env.partition("/")
    settings = {"algorithm": case.algorithm, "seed": seed, "total_steps": case.step_count, "threads": 1} | case.settings
    output, env = io.StringIO(), case.env
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, contextlib.redirect_stdout(output):
        if backend == "unity":
            env, settings["unity"] = (
                None,
                {"build": str(create_build(Path(directory, "build"), name, **case.scene_options))},
            )
        elif backend == "pettingzoo":
            env, settings["backend"] = name, backend
        summary = unigym.train(env, base_dir=directory, **settings).summary
    row = {
        "env": case.env,
        "algorithm": case.algorithm,
        "expected_code": case.expected_code,
        "codes": [finding["code"] for finding in summary["findings"]],
        "printed_codes": re.findall(r"Warning: .*, step [\d,]+ \[(\w+)\]", output.getvalue()),
        "steps": summary["steps"],
        "seconds": summary["seconds"],
        "diagnosis_seconds": summary["time"]["diagnosis"],
    }
    return row, summary["findings"]


def is_right(row: dict) -> bool:
    return row["expected_code"] in row["codes"] if row["expected_code"] else not row["codes"]


def print_report(rows: list[dict]) -> None:
    broken, healthy = ([row for row in rows if bool(row["expected_code"]) == flag] for flag in (True, False))
    print(f"{sum(map(is_right, broken))} of {len(broken)} broken runs have the expected finding.")
    print(f"{sum(bool(row['codes']) for row in healthy)} of {len(healthy)} healthy runs have a finding in the summary,")
    print(f"and {sum(bool(row['printed_codes']) for row in healthy)} printed one, counting those that were withdrawn.")
    fractions = [row["diagnosis_seconds"] / row["seconds"] for row in rows]
    print(f"The rules took a median of {median(fractions):.1%} of a run, and at most {max(fractions):.1%}.")


def main() -> None:
    options = docopt(__doc__)
    if options["--report"]:
        print_report(list(RESULTS.load_rows().values()))
        return
    sys.path.insert(0, str(TESTS))
    rows, seed = [], int(options["--seed"])
    for index, case in enumerate(TUNING_CASES if options["--tuning"] else HELD_OUT_CASES):
        name = f"{index} {case.env} {case.algorithm} {case.expected_code or 'healthy'}"
        if not re.search(options["-k"] or "", name):
            continue
        start_time = time.process_time()
        row, findings = measure_case(case, seed)
        rows.append(row := {"index": index, "seed": seed} | row)
        if not options["--tuning"] and seed > 100:
            RESULTS.store_row(row)
        withdrawn = [f"({code})" for code in row["printed_codes"] if code not in row["codes"]]
        cost = f"{time.process_time() - start_time:.1f} s, rules {row['diagnosis_seconds'] / row['seconds']:.1%}"
        print("right" if is_right(row) else "WRONG", f"{name}:", *row["codes"], *withdrawn, f"[{cost}]", flush=True)
        for finding in findings if options["--verbose"] else ():
            print(f"    step {finding['step']}: {finding['message']}")
    print_report(rows)


if __name__ == "__main__":
    main()
