"""The `lissom` command."""

import sys

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from lissom.cli import commands, deployment, guard
from lissom.errors import LissomError
from lissom.progress import say
from lissom.records import describe

app = App(
    name="lissom",
    help="Turn robot demonstrations into a small policy that replans at every tick.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
app.command(commands.demo)
app.command(commands.inspect)
app.command(commands.collect)
app.command(commands.render)
app.command(commands.train)
app.command(commands.evaluate, name="eval")
app.command(commands.compare)
app.command(commands.view)
app.command(commands.bench)
app.command(guard.app)
app.command(deployment.run)
app.command(deployment.serve)
app.command(deployment.export)


def main() -> None:
    try:
        app(exit_on_error=False, print_error=False)
    except (LissomError, CycloptsError) as error:
        cause = error.__cause__
        say(f"error: {describe(cause) if isinstance(cause, ValidationError) else error}")
        sys.exit(1)
