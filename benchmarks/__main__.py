"""`python -m benchmarks [CASE ...]` prints a Markdown table for each case."""

import argparse

from benchmarks import deletion, distance, failures, quota, rows, scale, speed

CASES = [quota.quota, failures.failures, distance.distance, speed.speed, speed.startup]
CASES += [scale.workers, scale.memory, scale.million, rows.rows, deletion.deletion]


def main():
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"{', '.join(cases)} (default: all)")
    names = parser.parse_args().names or cases
    if unknown := set(names) - set(cases):
        parser.error(f"there is no case {min(unknown)!r}")
    for name in names:
        print(f"\n## {name}\n")
        for place, row in enumerate(cases[name]()):
            for cells in [row, ["---"] * len(row), row.values()] if place == 0 else [row.values()]:
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
