"""Options that the log commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

ROLES = {
    "episode": "Rows with equal values form an episode.",
    "action": "What was done.",
    "observation": "What was seen before the action.",
    "next_observation": "What was seen after the action.",
    "reward": "What the step paid.",
    "terminated": "Flags the step that ended its episode.",
    "truncated": "Flags where an episode was cut short.",
    "order": "Numbers or times to sort the rows by.",
    "inputs": "Known beforehand, and not to be predicted.",
    "elapsed": "Times; the time since the last row is an input.",
}
KINDS = {
    "labels": "Observations whose numbers are categories.",
    "continuous": "Observations that are measurements.",
}

Columns = dict[str, Any]
"""The columns of each role that the command line gave."""

LogFile = Annotated[Path, typer.Argument(metavar="LOG", help="CSV, TSV or Parquet; a row a step.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")]
AgentFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Show this policy's choices.")]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header", help="Default: the first rows decide.", show_default=False
    ),
]


def column_options(meanings: dict[str, str]) -> Callable[[Callable], Callable]:
    """Show Typer an option for each role, in place of a command's parameter `columns`.

    The command then gets those that were given as one `Columns`.
    """
    options = [
        inspect.Parameter(
            role,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help=meaning)],
        )
        for role, meaning in meanings.items()
    ]

    def decorate(command: Callable) -> Callable:
        @wraps(command)
        def gathered(**arguments: Any) -> None:
            given = {role: arguments.pop(role) for role in meanings}
            columns = {role: list(filter(None, names)) for role, names in given.items() if names}
            command(columns=columns, **arguments)

        shown: list[inspect.Parameter] = []
        for parameter in inspect.signature(command).parameters.values():
            shown += options if parameter.name == "columns" else [parameter]
        vars(gathered)["__signature__"] = inspect.Signature(shown)
        gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
        return gathered

    return decorate
