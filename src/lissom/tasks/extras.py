"""Report a simulator that is not installed."""

from importlib.util import find_spec

from lissom.errors import TaskError


def require_extra(extra: str, task_family: str, *modules: str) -> None:
    """Raise a `TaskError` with the install command of `extra` if one of `modules` is missing."""
    if missing := [name for name in modules if not find_spec(name)]:
        raise TaskError(
            f"The {task_family} tasks cannot load without {', '.join(missing)}. Install the "
            f'{extra} extra: in a clone of Lissom, pip install ".[{extra}]"'
        )
