"""The package stays easy to hold in one's head."""

import graphlib
from collections import Counter

import grimp
import pytest
from helpers import ROOT

from gym_transfer import _moved
from gym_transfer.worlds import registry


@pytest.fixture(scope="module")
def imports():
    """What each file imports, inside functions and for annotations too."""
    graph = grimp.build_graph("gym_transfer", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}


def find_loop(imports):
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_no_files_import_each_other_in_a_loop(imports):
    assert find_loop(imports) is None


def test_a_loop_would_be_found(imports):
    assert "gym_transfer.storage" in find_loop(imports | {"gym_transfer.storage": {"gym_transfer.files"}})


def test_no_folder_has_more_than_fifteen_files():
    sizes = Counter(path.parent for pattern in ("*.py", "*.pyi") for path in ROOT.glob(f"gym_transfer/**/{pattern}"))
    assert {folder.name: size for folder, size in sizes.items() if size > 15} == {}


def test_only_what_is_about_one_kind_of_world_imports_it(imports):
    """These use a counted world for work of their own, draw one kind, show one kind, or read an old study."""
    expected = ("warm_start.audit", "wrappers.export", "plots.", "studies.", "experiments.jobs.upgrade")
    classes = [registry.world_class(kind) for kind in registry.kinds()]
    folders = {each.__module__.rpartition(".")[0] for each in classes if each.__module__.startswith("gym_transfer.")}
    assert len(folders) >= 2
    for folder in folders:
        users = [module for module, targets in imports.items() if any(each.startswith(folder) for each in targets)]
        outsiders = [module.removeprefix("gym_transfer.") for module in users if not module.startswith(folder)]
        assert [module for module in outsiders if not module.startswith(expected)] == []


def test_each_moved_module_leads_to_one_that_exists(imports):
    for old, new in _moved.MODULES.items():
        assert f"gym_transfer.{old}" not in imports
        assert f"gym_transfer.{new}" in imports
