"""Several quantities per object, with correlated errors, under a Gaussian mixture."""

from .noisy import NoisyVectors, velocity_projection

__all__ = ["NoisyVectors", "velocity_projection"]
