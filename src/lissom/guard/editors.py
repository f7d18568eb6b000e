"""Ways to turn a flagged chunk into one that the expert might have made.

Each takes the expert's sight of the chunk, that of its own network if it has one, the
time at which the chunk enters the flow, and a source of noise. It returns a plan.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np

from lissom.guard.network import Plan, Sight

Noise = Callable[[], Plan]
Edit = Callable[[Sight, Sight, float, Noise], Plan]

_STEPS = 10
_ALIGN = 1.0  # GRIP's λ.
_GUIDANCE, _ANCHOR = 1.5, 0.01  # LIFT's ω and λ.
_DDPM_LEVELS = 50


def warm_start(expert: Sight, _: Sight, keep: float, noise: Noise) -> Plan:
    """One jump of the expert's flow, from the chunk as the gate's call has left it."""
    return expert.settle(expert.settled, keep)


def grip(expert: Sight, _: Sight, keep: float, noise: Noise) -> Plan:
    """Noise the chunk, then follow v − λ·∇E, where E = ½‖x̂ − a‖²."""
    times = expert.starts(keep)
    noisy = times * expert.plan + (1 - times) * expert.network.noise_scale * noise()
    step = (1 - times) / _STEPS
    for done in range(_STEPS):
        velocity, pull = expert.pull(noisy, times + done * step)
        noisy = noisy + step * (velocity + _ALIGN * pull)
    return noisy


def lift(expert: Sight, agent: Sight, keep: float, noise: Noise) -> Plan:
    """Move the chunk by the difference between the expert's flow and the agent's."""
    plan, times = expert.plan, expert.starts(keep)
    edited, step = plan, (1 - times) / _STEPS
    for done in range(_STEPS):
        t = times + done * step
        q = t * plan + (1 - t) * expert.network.noise_scale * noise()
        p = q + (edited - plan)
        v_q, v_u = agent.field(q, t, t), agent.field(p, t, t)
        v_p = v_u + _GUIDANCE * (expert.field(p, t, t) - v_u)
        edited = edited + step * (v_p - v_q) + _ANCHOR * (q - p + (1 - t) * (v_q - v_p))
    return edited


def ddpm(_: Sight, own: Sight, keep: float, noise: Noise) -> Plan:
    """Noise the chunk through 1 − `keep` of 50 levels, then take DDPM's steps back."""
    times = _diffusion_times()[min(max(round(keep * _DDPM_LEVELS), 1), _DDPM_LEVELS - 1) :]
    ones = own.network.known[-1]
    noisy = times[0] * own.plan + (1 - times[0]) * noise()
    for now, then in pairwise(times):
        clean = noisy + (1 - now) * own.field(noisy, now * ones, now * ones)
        kept = (1 / then - 1) / (1 / now - 1)  # The ratio of the two noise levels.
        blend = kept * (noisy - now * clean) / (1 - now) + (1 - kept**2) ** 0.5 * noise()
        noisy = then * clean + (1 - then) * blend
    return noisy


def csa(_: Sight, own: Sight, keep: float, noise: Noise) -> Plan:
    """One jump of a consistency model, which takes the chunk's flaws for noise."""
    ones = own.network.known[-1]
    noisy = keep * own.plan
    return noisy + (1 - keep) * own.field(noisy, keep * ones, ones)


def residual(_: Sight, own: Sight, keep: float, noise: Noise) -> Plan:
    """Add the correction that was learned from perturbed demonstrations."""
    ones = own.network.known[-1]
    return own.plan + own.field(own.plan, 0 * ones, ones)


def low_pass(expert: Sight, _: Sight, keep: float, noise: Noise) -> Plan:
    """A control that knows nothing: an action weighs 1 − `keep` of one a tick nearer."""
    network, ticks = expert.network, np.arange(expert.plan.shape[1])
    weights = (1 - keep) ** abs(ticks[:, None] - ticks)
    actions = expert.proposed * network.scale + network.mean
    return ((weights / weights.sum(1, keepdims=True)) @ actions - network.mean) / network.scale


EDITORS: dict[str, tuple[Edit, float]] = {
    "warm-start": (warm_start, 0.6),
    "grip": (grip, 0.5),
    "low-pass": (low_pass, 0.5),
    "lift": (lift, 0.6),
    "ddpm": (ddpm, 0.6),
    "csa": (csa, 0.5),
    "residual": (residual, 0.5),
}
"""Each with its default for `keep`."""


@cache
def _diffusion_times() -> list[float]:
    import torch

    from lissom.flow.diffusion import cosine_times

    return cosine_times(torch.linspace(0, 1, _DDPM_LEVELS + 1)).tolist()
