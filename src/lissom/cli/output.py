"""What the commands share."""

import json
from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter

from lissom.progress import printable

Json = Annotated[bool, Parameter(name="--json", help="Print one JSON object.")]
Several = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]
Flat = Parameter(name="*", consume_multiple=True)


def show(result: Any, as_json: bool) -> None:
    print(json.dumps(asdict(result), default=str) if as_json else printable(str(result)))
