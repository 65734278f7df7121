"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

TaskArgument = Annotated[
    str,
    Argument(help="A saved MDP, a map file or an environment id. The last two take arguments: 'maze.txt(slip=0.1)'."),
]
Seed = Annotated[int, Option(min=0, help="Seed of all randomness.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Metric = Annotated[str, Option(help="ss2, song or uniform.")]
Plot = Annotated[Path | None, Option(help="Draw the state matching into this image file.")]
Folder = Annotated[Path, Option(help="The folder for the results.")]
Jobs = Annotated[int, Option(help="Worker processes; -1 uses all cores.")]
Scheduler = Annotated[str | None, Option(help="Address of a Dask scheduler to run on.")]
Redo = Annotated[bool, Option("--redo", help="Run every job again, in place of reusing the stored results.")]
