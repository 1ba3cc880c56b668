"""Print the benchmark tables as Markdown. Run from the repository's root:

python -m examples.benchmarks                          # everything: hours on two cores
python -m examples.benchmarks instances --only 1 13c   # some rows of one table
"""

import argparse

from examples.benchmarks import (
    applications,
    audit,
    coverage,
    discrete_dp,
    perishable,
    published_methods,
    scaling,
    speed,
    user_problems,
)

MODULES = (
    perishable,
    coverage,
    audit,
    user_problems,
    applications,
    discrete_dp,
    speed,
    scaling,
    published_methods,
)
TABLES = {name: table for module in MODULES for name, table in module.TABLES.items()}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", choices=["all", *TABLES], default="all")
    parser.add_argument("--only", nargs="+", help="the problems to run, by the name in the first column")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-time", type=float, help="for random_mdps: the max_time of each inexact fit")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for name in TABLES if "all" in args.tables else args.tables:
        print(f"\n{TABLES[name].__doc__}\n")
        for i, row in enumerate(TABLES[name](args)):
            print("|", " | ".join(map(str, row)), "|", flush=True)
            if i == 0:
                print("|" + " --- |" * len(row))
