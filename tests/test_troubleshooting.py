"""The page "When it does not work" lists each warning, by words that the warning really has."""

import ast
import re

from helpers import ROOT

PHRASES = re.findall(
    r'"([^"]+)"',
    " ".join(re.findall(r'^(?:\| )?("[^|\n]*)', (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)),
)
MODULES = [ast.parse(path.read_text()) for path in ROOT.glob("gym_transfer/**/*.py")]


def text_of(node):
    return "\n".join(
        each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)
    )


def test_each_phrase_is_in_the_source():
    source = "\n".join(map(text_of, MODULES))
    assert len(PHRASES) > 30
    assert [phrase for phrase in PHRASES if phrase not in source] == []


def test_each_warning_whose_words_stand_in_its_call_is_listed():
    calls = [node for module in MODULES for node in ast.walk(module) if isinstance(node, ast.Call)]
    texts = [text_of(call.args[0]) for call in calls if ast.unparse(call.func) == "warnings.warn"]
    assert len(texts) > 30
    assert [text for text in texts if text and not any(phrase in text for phrase in PHRASES)] == []
