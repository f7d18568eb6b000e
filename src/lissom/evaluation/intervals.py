"""95% confidence intervals. SciPy is imported late, as rollout workers never need it."""

from collections.abc import Sequence

import numpy as np

Interval = tuple[float, float]


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Percentile bootstrap, which suits skewed, bounded scores. None for one value."""
    from scipy import stats

    if len(values) < 2:
        return None
    result = stats.bootstrap([values], np.mean, method="percentile", batch=1000, rng=0)
    low, high = result.confidence_interval
    return float(low), float(high)


def share_interval(outcomes: Sequence[bool]) -> Interval:
    """Wilson's interval for the share that are true."""
    from scipy import stats

    test = stats.binomtest(sum(outcomes), len(outcomes))
    low, high = test.proportion_ci(method="wilson")
    return float(low), float(high)
