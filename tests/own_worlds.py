"""The world of the page "Write your own world", as a module that tests and the command line can import."""

import re

from helpers import ROOT

exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/own-world.md").read_text(), re.DOTALL)[1])
