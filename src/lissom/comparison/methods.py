"""The methods of AMF's Table I, and KAN-We-Flow, as options of `train` and `eval`.

In the former, all else is the default policy's, so that a comparison is between methods alone.
"""

from typing import Any

_PLAIN: dict[str, Any] = {"ensemble": None, "smoothing": 0.0, "restlessness": 0.0}
_FLOW, _MEAN = _PLAIN | {"objective": "flow-matching"}, _PLAIN | {"objective": "mean-flow"}
_ADAPTIVE = {
    "planner": "adaptive",
    "warm_start": 0.5,
    "monotone": 0.5,
    "cold_starts": 0.15,
    "discount": 1.0,
}

METHODS: dict[str, dict[str, Any]] = {
    "default": {},
    "fm-8": _FLOW | {"planner": "cold", "chunk": 8},
    "fm-1": _FLOW | {"planner": "cold"},
    "fm-rtc": _FLOW | {"planner": "rtc"},
    "afm": _FLOW | _ADAPTIVE,
    "mf-8": _MEAN | {"planner": "cold", "chunk": 8},
    "mf-1": _MEAN | {"planner": "cold"},
    "mf-ws": _MEAN | {"planner": "uniform", "warm_start": 0.5},
    "sdp": _PLAIN | {"objective": "diffusion", "planner": "streaming"},
    "cp": _PLAIN | {"objective": "consistency"},
    "amf": _MEAN | _ADAPTIVE,
    # DOT's horizon, and its weight of 0.75 for each tick of a plan's age.
    "l1": _PLAIN | {"objective": "regression", "horizon": 20, "ensemble": 0.288},
    "kan-we-flow": {"preset": "kan-we-flow", "chunk": 3},
}
