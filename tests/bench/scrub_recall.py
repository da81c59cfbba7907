"""How many values are removed, and how many clean texts change, on labelled sets.

./run.sh python -m tests.bench.scrub_recall [--names] [SET...]

A set is `tuning` or `held-out`, the two parts of our own texts, or one of the public sets in ../shared/pii:
`dev`, `test` or `languages`. With `--names`, which needs `./run.sh --extra names`, the name models run too.
"""

import sys

from tests.support.labelled import own_rows, public_rows, scores
from tests.support.scrubbing import new_scrubber

if __name__ == "__main__":
    scrubber = new_scrubber(names="--names" in sys.argv)
    for name in [word for word in sys.argv[1:] if word != "--names"] or ["held-out", "test", "languages"]:
        rows = own_rows(name == "held-out") if name in ("tuning", "held-out") else public_rows(name)
        print(f"{name}, {len(rows)} texts")
        for group, (hits, total) in scores(rows, scrubber.text).items():
            print(f"  {group:<28}{hits:>5} of {total:<5}{hits / total:7.1%}")
