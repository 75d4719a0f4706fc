"""The sparsity patterns that crossed and Gaussian models need beyond their packed data."""

import numpy as np

from glmmsim.errors import GlmmsimError
from glmmsim.fitting.prepare.packing import Packing
from glmmsim.kernels.data.packed import FIRST_PATTERN, Packed
from glmmsim.kernels.linalg import sparse_pattern
from glmmsim.kernels.runtime.lanes import WIDTH
from glmmsim.kernels.runtime.work_space import with_work_space

MOST_CROSSED_EFFECTS = 12_000
"""Outside the largest factor. Their dense matrix then takes 1.2 GB."""


def with_patterns(packing: Packing) -> Packed:
    packed = packing.packed
    effects, rows = int(packed.factor_starts[-1]), packing.most_slots * WIDTH
    count = 1 if packing.same_rows else len(packed.sets)
    length = count * ((rows + packing.most_clusters) * effects * (effects + 4) + 16)
    while True:
        packed = packed._replace(pattern=np.empty(length, dtype=np.int64))
        found = np.empty(1, dtype=np.int64)
        with_work_space(sparse_pattern.find_patterns, packed, count, MOST_CROSSED_EFFECTS, found)
        if (used := int(found[0])) < 0:
            raise GlmmsimError(
                f"Beside its largest grouping factor, this model has over {MOST_CROSSED_EFFECTS:,} "
                "crossed random effects, which is the limit."
            )
        if used <= length:
            packed.sets[count:, FIRST_PATTERN] = packed.sets[0, FIRST_PATTERN]
            return packed
        length = 2 * used
