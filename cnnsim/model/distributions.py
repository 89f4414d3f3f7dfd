"""Distributed delays: a coupling's sum is averaged over its past, with a probability density of delays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cnnsim.model.values import Array, count, finite


class Distribution(ABC):
    """A distribution of delays. Its `mean` is one number, or one for each cell."""

    mean: Any

    @abstractmethod
    def with_mean(self, mean: Any) -> Self:
        """The distribution of the same form with another mean."""

    @abstractmethod
    def transform(self, s: Any) -> Array:
        """The density's Laplace transform at `s`, which for a single delay τ is exp(-s τ)."""


@dataclass(frozen=True)
class GammaDelay(Distribution):
    """Delays with a gamma density of this `mean`, and a whole number as its `shape`.

    It equals `shape` low-pass filters in a row, each with the time constant ``mean / shape``.
    """

    mean: Any
    shape: int = 1

    def __post_init__(self) -> None:
        if count(self.shape, "GammaDelay.shape", 1) > 64:
            raise ValueError(f"GammaDelay.shape: may be at most 64, got {self.shape}; use a single delay")
        if (least := finite(self.mean, "a distributed delay's mean").min()) <= 0:
            raise ValueError(f"a distributed delay's mean: must be positive, got {least:g}")

    def with_mean(self, mean: Any) -> "GammaDelay":
        return GammaDelay(mean, self.shape)

    def transform(self, s: Any) -> Array:
        return np.asarray((1 + s * np.asarray(self.mean) / self.shape) ** -self.shape)


class ExponentialDelay(GammaDelay):
    """Delays with an exponential density of this `mean`: one low-pass filter with that time constant."""

    def __init__(self, mean: Any) -> None:
        super().__init__(mean, 1)


@dataclass(frozen=True)
class UniformDelay(Distribution):
    """Delays that are spread evenly from `shortest` to `longest`."""

    shortest: Any
    longest: Any

    def __post_init__(self) -> None:
        low, high = (
            finite(self.shortest, "UniformDelay.shortest"),
            finite(self.longest, "UniformDelay.longest"),
        )
        if not ((low >= 0) & (low < high)).all():
            raise ValueError(f"UniformDelay: expected 0 ≤ shortest < longest, got {low} and {high}")
        if np.ptp(low / high) > 1e-12:
            raise ValueError("UniformDelay: shortest / longest must be the same in all cells")

    @property
    def mean(self) -> Any:
        """The middle of the range."""
        return np.add(self.shortest, self.longest) / 2

    def with_mean(self, mean: Any) -> "UniformDelay":
        share = float(np.max(self.shortest / self.mean))
        return UniformDelay(share * mean, (2 - share) * mean)

    def transform(self, s: Any) -> Array:
        spread = s * np.subtract(self.longest, self.shortest)
        average = np.where(spread == 0, 1, -np.expm1(-spread) / np.where(spread == 0, 1, spread))
        return np.asarray(np.exp(-s * np.asarray(self.shortest)) * average)
