"""Wilson and Tango score intervals at an effective sample size.

The functions are elementwise: they accept the scalars of one trial, or arrays with an element per simulated trial.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
FloatOrArray = float | FloatArray

CONFIDENCE_LEVEL = 0.95
ROOT_TOLERANCE = 1e-12
"""The absolute error of a Tango bound. It must stay below the tolerance with which stored reports are verified."""


def compute_bonferroni_level(comparison_count: int) -> float:
    """Return the level of each of `comparison_count` intervals that gives a family-wise `CONFIDENCE_LEVEL`."""
    if comparison_count <= 1:
        return CONFIDENCE_LEVEL

    from statsmodels.stats.multitest import multipletests  # Slow to import.

    # The corrected alpha depends only on the number of p-values, so placeholders are sufficient.
    p_values = np.ones(comparison_count)
    *_, corrected_alpha = multipletests(p_values, alpha=1 - CONFIDENCE_LEVEL, method="bonferroni")
    return 1 - float(corrected_alpha)


def compute_wilson_bounds(
    rate: FloatOrArray, sample_size: FloatOrArray, level: float = CONFIDENCE_LEVEL
) -> tuple[FloatArray, FloatArray]:
    """Return the bounds of Wilson's (1927) interval for a proportion. `sample_size` may be fractional."""
    from statsmodels.stats.proportion import proportion_confint  # Slow to import.

    low, high = proportion_confint(rate * sample_size, sample_size, alpha=1 - level, method="wilson")
    # At a rate of 0 or 1, rounding error can put the estimate outside its interval.
    return np.minimum(low, rate), np.maximum(high, rate)


def compute_tango_bounds(
    gain_rate: FloatOrArray, loss_rate: FloatOrArray, sample_size: FloatOrArray, level: float = CONFIDENCE_LEVEL
) -> tuple[FloatArray, FloatArray]:
    """Return the bounds of Tango's (1998) interval for the paired difference `gain_rate - loss_rate`.

    The two rates are the proportions of discordant pairs in each direction. `sample_size` may be fractional.
    """
    low = -_find_tango_upper_bound(loss_rate, gain_rate, sample_size, level)
    high = _find_tango_upper_bound(gain_rate, loss_rate, sample_size, level)
    return low, high


def _find_tango_upper_bound(
    gain_rate: FloatOrArray, loss_rate: FloatOrArray, sample_size: FloatOrArray, level: float
) -> FloatArray:
    from scipy.optimize.elementwise import find_root  # Slow to import.

    critical_value = NormalDist().inv_cdf((1 + level) / 2)
    # The bracket excludes the estimate, which is itself a root when its variance is 0, as with no discordant pairs.
    bracket_start = gain_rate - loss_rate + ROOT_TOLERANCE
    result = find_root(
        _compute_tango_residual,
        (bracket_start, 1.0),
        args=(gain_rate, loss_rate, sample_size / critical_value**2),
        tolerances={"xatol": ROOT_TOLERANCE},
    )
    # An estimate of 1 leaves no bracket, and is its own upper bound.
    return np.where(bracket_start < 1, result.x, 1.0)


def _compute_tango_residual(
    difference: FloatArray, gain_rate: FloatArray, loss_rate: FloatArray, scale: FloatArray
) -> FloatArray:
    """Return a value that is positive where the score test rejects `difference`. `scale` is n / z²."""
    estimate = gain_rate - loss_rate
    difference_variance = difference * (1 - difference)

    # The maximum-likelihood loss rate, given `difference`, is the root of a quadratic.
    linear_coefficient = (2 - estimate) * difference - gain_rate - loss_rate
    discriminant = np.maximum(linear_coefficient**2 + 8 * loss_rate * difference_variance, 0)
    constrained_loss_rate = (np.sqrt(discriminant) - linear_coefficient) / 4

    variance = 2 * constrained_loss_rate + difference_variance
    return np.asarray(scale * (estimate - difference) ** 2 - variance)


@dataclass(frozen=True)
class SufficientStatistics:
    """The sums over tasks that determine an interval.

    A task's value is one agent's resolved fraction of its runs, or the difference between two agents' fractions.
    """

    task_count: int
    harmonic_run_count: float
    """`task_count` times the harmonic mean of the run counts."""
    value_sum: FloatOrArray
    absolute_sum: FloatOrArray
    square_sum: FloatOrArray

    def compute_effective_sample_size(self) -> FloatArray:
        """Return a size between the task count and the run count, which is lower when runs of a task are correlated.

        The +1 is this project's own adjustment, supported by simulation only. It gives agents that agree on every
        task an interval of nonzero width, and has no effect at one run per task.
        """
        mean_correction = self.value_sum**2 / self.task_count
        independent_variation = self.absolute_sum - mean_correction + 1
        observed_variation = self.square_sum - mean_correction + 1
        sample_size = self.task_count * independent_variation / observed_variation
        return np.asarray(np.minimum(self.harmonic_run_count, sample_size))

    def compute_rate_bounds(self, level: float = CONFIDENCE_LEVEL) -> tuple[FloatArray, FloatArray]:
        """Return the Wilson bounds of the mean value, where the values are resolved fractions."""
        return compute_wilson_bounds(self.value_sum / self.task_count, self.compute_effective_sample_size(), level)

    def compute_difference_bounds(self, level: float = CONFIDENCE_LEVEL) -> tuple[FloatArray, FloatArray]:
        """Return the Tango bounds of the mean value, where the values are paired differences."""
        gain_rate = (self.absolute_sum + self.value_sum) / 2 / self.task_count
        loss_rate = (self.absolute_sum - self.value_sum) / 2 / self.task_count
        return compute_tango_bounds(gain_rate, loss_rate, self.compute_effective_sample_size(), level)
