"""Small flow policies that replan a robot's motion at every control tick, on a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from lissom.errors import (
    ConfigError,
    DatasetError,
    FolderError,
    LissomError,
    ObservationError,
    ProposalError,
    RobotError,
    ServerError,
    TaskError,
)

if TYPE_CHECKING:
    from lissom.collection import collect
    from lissom.comparison.compare import compare
    from lissom.config import Limits
    from lissom.control.policy import Policy, load
    from lissom.data.inspection import inspect
    from lissom.data.readers.formats import open_dataset
    from lissom.data.store import Episodes
    from lissom.demonstration_rendering import render
    from lissom.evaluation.evaluate import evaluate
    from lissom.evaluation.guarding import evaluate_guard
    from lissom.evaluation.replay import replay
    from lissom.exporting.export import export
    from lissom.guard.guard import Guard, Verdict
    from lissom.robots.robot import Arm, Reading, Robot
    from lissom.running.operator import Operator
    from lissom.running.run import run
    from lissom.schema.groups import FeatureGroup, Schema
    from lissom.serving.client import RemotePolicy, connect
    from lissom.serving.server import serve
    from lissom.spec import Spec
    from lissom.tasks.catalog import find_task
    from lissom.training.calibration import calibrate
    from lissom.training.editors import train_editor
    from lissom.training.train import train
    from lissom.viewing.view import view

__all__ = [
    "Arm",
    "ConfigError",
    "DatasetError",
    "Episodes",
    "FeatureGroup",
    "FolderError",
    "Guard",
    "Limits",
    "LissomError",
    "ObservationError",
    "Operator",
    "Policy",
    "ProposalError",
    "Reading",
    "RemotePolicy",
    "Robot",
    "RobotError",
    "Schema",
    "ServerError",
    "Spec",
    "TaskError",
    "Verdict",
    "calibrate",
    "collect",
    "compare",
    "connect",
    "evaluate",
    "evaluate_guard",
    "export",
    "find_task",
    "inspect",
    "load",
    "open_dataset",
    "render",
    "replay",
    "run",
    "serve",
    "train",
    "train_editor",
    "view",
]

# Imported on first use, so that running a policy never pays for PyTorch.
_HOMES = {
    "Arm": "robots.robot",
    "Episodes": "data.store",
    "FeatureGroup": "schema.groups",
    "Guard": "guard.guard",
    "Limits": "config",
    "Operator": "running.operator",
    "Policy": "control.policy",
    "Reading": "robots.robot",
    "RemotePolicy": "serving.client",
    "Robot": "robots.robot",
    "Schema": "schema.groups",
    "Spec": "spec",
    "Verdict": "guard.guard",
    "calibrate": "training.calibration",
    "collect": "collection",
    "compare": "comparison.compare",
    "connect": "serving.client",
    "evaluate": "evaluation.evaluate",
    "evaluate_guard": "evaluation.guarding",
    "export": "exporting.export",
    "find_task": "tasks.catalog",
    "inspect": "data.inspection",
    "load": "control.policy",
    "open_dataset": "data.readers.formats",
    "render": "demonstration_rendering",
    "replay": "evaluation.replay",
    "run": "running.run",
    "serve": "serving.server",
    "train": "training.train",
    "train_editor": "training.editors",
    "view": "viewing.view",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'lissom' has no attribute '{name}'")
    return getattr(import_module(f"lissom.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
