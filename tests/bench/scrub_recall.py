"""Recall by kind, and the share of clean texts changed, on the public labelled set.

./run.sh python -m tests.bench.scrub_recall
./run.sh --extra names python -m tests.bench.scrub_recall --names
"""

import sys
import tempfile
from pathlib import Path

from tests.support.scrubbing import scores

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for kind, share in scores(Path(folder), *sys.argv[1:]).items():
            print(f"{kind:<16}{share:7.1%}")
