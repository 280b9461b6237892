"""Linear regression and dependence tests on the initial sample. Arrays are (rows, columns)."""

from math import log, sqrt

import numpy as np

_RIDGE = 1e-6  # per row, for standardized columns
_SIGNIFICANCE_LEVEL = 0.01  # for all the pairs of one test together
_INTERVAL_ROW_COUNT = 512


def standardize_columns(*parts: np.ndarray, max_count: int | None = None) -> np.ndarray:
    """Join `parts`, which may be (rows,), drop the constant columns, and scale the others to unit variance.

    With `max_count`, that many evenly spaced columns are kept.
    """
    values = np.column_stack(parts)
    indices = np.flatnonzero(np.any(values != values[0], 0))
    if max_count and len(indices) > max_count:
        indices = indices[np.linspace(0, len(indices) - 1, max_count).astype(np.int64)]
    values = values[:, indices].astype(np.float64)
    values -= values.mean(0)
    values /= np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
    return values.astype(np.float32)


class LinearRegression:
    """Least squares on standardized `inputs`, for any number of standardized targets."""

    def __init__(self, inputs: np.ndarray) -> None:
        self.inputs = inputs.astype(np.float64)
        gram = self.inputs.T @ self.inputs + _RIDGE * len(inputs) * np.eye(inputs.shape[1])
        self._inverse_gram = np.linalg.inv(gram)

    def compute_residuals(self, targets: np.ndarray) -> np.ndarray:
        coefficients = self._inverse_gram @ (self.inputs.T @ targets)
        return (targets - self.inputs @ coefficients).astype(np.float32)

    def compute_explained_fraction(self, target: np.ndarray) -> float:
        """Return the R-squared of `target`, (rows,), which is 1 if it is constant."""
        residuals = self.compute_residuals(standardize_columns(target))
        return 1 - float(np.square(residuals).sum()) / len(target)


class PiecewiseRegression:
    """A separate regression in each interval of `times`, (rows,), since the policy changes while it learns."""

    def __init__(self, inputs: np.ndarray, times: np.ndarray) -> None:
        self.intervals = np.array_split(np.argsort(times), max(round(len(times) / _INTERVAL_ROW_COUNT), 1))
        with_intercept = np.column_stack([inputs, np.ones(len(inputs))])
        self.regressions = [LinearRegression(with_intercept[indices]) for indices in self.intervals]

    def compute_residuals(self, targets: np.ndarray) -> np.ndarray:
        residuals = np.empty(targets.shape, np.float32)
        for indices, regression in zip(self.intervals, self.regressions):
            residuals[indices] = regression.compute_residuals(targets[indices])
        return residuals


def compute_dependence_scores(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Test each column of `first` for covariance with any of `second`. A score above 1 is significant.

    The statistic is the generalized covariance measure (Shah and Peters 2020, arXiv:1804.07203): a sum of products of
    residuals, divided by the root of their sum of squares. Its tails are sub-Gaussian even if those of the data are
    not, which gives the threshold, with a Bonferroni correction.
    """
    if not second.size:
        return np.zeros(first.shape[1])
    square_sums = np.square(first).T @ np.square(second)
    z_scores = abs(first.T @ second) / np.sqrt(square_sums + 1e-12)
    return z_scores.max(1) / sqrt(2 * log(2 * max(z_scores.size, 1) / _SIGNIFICANCE_LEVEL))
