"""The straight path from noise to data, and the fields that move along it."""

from collections.abc import Callable

from torch import Tensor

Field = Callable[[Tensor, Tensor, Tensor], Tensor]
"""u(z, S, R): each token's average velocity while all move from S to R together.

At R = S this is the instantaneous velocity v(z, S) of flow matching.
"""

ConditionalField = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""u(context, z, S, R): a field for each row of an encoded observation."""


def interpolate(noise: Tensor, data: Tensor, times: Tensor) -> Tensor:
    """z = S·x + (1 − S)·e, whose velocity is x − e."""
    return noise + times * (data - noise)


def jump(field: Field, noisy: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """z + (R − S)·u(z, S, R)."""
    return noisy + (ends - starts) * field(noisy, starts, ends)


def endpoints(noisy: Tensor, times: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
    """The noise and the data of the straight path through z at that velocity."""
    noise = noisy - times * velocity
    return noise, noise + velocity
