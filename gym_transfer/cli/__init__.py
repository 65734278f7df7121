"""The command line. Each command imports what it needs, so that ``--help`` is quick."""

import dis
import os
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from gym_transfer import __version__
from gym_transfer.cli import evaluate, many, mdps, studies, worlds


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except EOFError as error:  # Typer would take it for Ctrl-D, and say only "Aborted"
            raise ValueError(f"a file or a pipe ended early: {error}") from error


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
reproduce = typer.Typer(help="Run a paper's study. The same command resumes an interrupted run.", no_args_is_help=True)
app.add_typer(reproduce, name="reproduce")
app.command()(worlds.fit)
app.command()(worlds.check)
app.command()(worlds.plan)
app.command()(evaluate.evaluate)
app.command()(mdps.export)
app.command()(mdps.compare)
app.command()(mdps.transfer)
app.command()(many.distances)
app.command()(many.rank)
app.command()(many.sequence)
app.command()(studies.demo)
reproduce.command()(studies.ss2)
reproduce.command()(studies.state2emb)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"gym-transfer {__version__}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Transfer in reinforcement learning."""


def _is_refusal(error: Exception) -> bool:
    """Whether an error is about the input: the system's, or one that a ``raise`` of ours has worded for the user."""
    last: Any = error.__traceback__
    while last.tb_next is not None:
        last = last.tb_next
    ours = last.tb_frame.f_globals.get("__name__", "").startswith("gym_transfer.")
    raised = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return isinstance(error, OSError | MemoryError) or (ours and raised)


def main() -> None:
    """Run the command line. Refusals and warnings are plain lines, and any other error keeps its traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    sys.path.append(os.getcwd())  # for my_module:MyEnv-v0; last, so that no file of the user's hides a library
    try:
        app()
    except Exception as error:
        if not _is_refusal(error):
            raise
        sys.exit(f"error: {error}")
