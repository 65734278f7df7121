"""What the commands print."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

FAILED = 3
"""The exit status of a world that fails its check, and of a plan that misses its mark."""


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Send what environments print meanwhile to standard error, from compiled code too."""
    real = sys.stdout
    real.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        real.flush()
        os.dup2(saved, 1)
        os.close(saved)


def check_picture(path: Path | None) -> None:
    """Refuse a kind of image file that Matplotlib cannot write, before the work is done."""
    if path is not None:
        from matplotlib.backend_bases import FigureCanvasBase

        if (path.suffix[1:].lower() or "png") not in FigureCanvasBase.get_supported_filetypes():
            raise ValueError(f"--plot must name an image file, such as a .png, .pdf or .svg; got {path}")


def show(summary: dict[str, Any], as_json: bool, indent: str = "") -> None:
    """Print a summary, as JSON or as indented lines."""
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    for name, value in summary.items():
        if isinstance(value, dict):
            print(f"{indent}{name}:")
            show(value, False, indent + "  ")
        elif value is not None and value != ():
            print(f"{indent}{name}: {_as_text(value)}", flush=True)


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, tuple):
        return "; ".join(value)
    return str(value)
