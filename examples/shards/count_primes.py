"""One item of a shard job: counts the primes in its own block of 100,000 numbers."""

import math
import os
import sys
from pathlib import Path

BLOCK = 100_000

start = int(sys.argv[1]) * BLOCK
candidates = set(range(max(start, 2), start + BLOCK))
for factor in range(2, math.isqrt(start + BLOCK) + 1):
    candidates -= set(range(max(factor**2, -(-start // factor) * factor), start + BLOCK, factor))
Path(os.environ["RUNGWAY_OUTPUT_DIR"], "primes.txt").write_text(f"{len(candidates)}\n")
