"""What `lint-imports` cannot check of the package's structure."""

import ast
import graphlib
import importlib
import re

import grimp

from ding_lite.utils import POLICY_REGISTRY
from tests.running import ROOT


def test_no_files_import_each_other_even_lazily_or_for_types():
    graph = grimp.build_graph("ding_lite", "dizoo", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 150


def test_the_ready_made_envs_use_only_public_names_and_none_of_di_engines():
    for path in (ROOT / "dizoo").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ding_lite"):
                module = importlib.import_module(node.module)
                for name in (alias.name for alias in node.names):
                    assert name in getattr(module, "__all__", ()), (path, name)
                    origin = getattr(getattr(module, name), "__module__", "")  # a constant has none
                    assert ".compat" not in origin, (path, name)


def test_the_files_that_the_architecture_page_names_exist():
    names = re.findall(r"`([\w/]+/\w+\.py)`", (ROOT / "docs/architecture.md").read_text())
    roots = ROOT, ROOT / "ding_lite"
    assert (
        len(names) >= 10 and [name for name in names if not any(root.joinpath(name).exists() for root in roots)] == []
    )


def test_every_algorithms_file_is_a_built_in_policy():
    files = {path.stem for path in (ROOT / "ding_lite/algorithms").glob("[a-z]*.py")}
    assert {name for name in files if not POLICY_REGISTRY.is_built_in(name)} == set()


def test_the_core_knows_no_plug_in():
    graph = grimp.build_graph("ding_lite", cache_dir=None)
    for plug_in in "games", "lm":
        importers = {
            importer
            for module in graph.find_descendants(f"ding_lite.{plug_in}")
            for importer in graph.find_modules_that_directly_import(module)
        }
        assert {name for name in importers if not name.startswith(f"ding_lite.{plug_in}")} <= {"ding_lite.cli.modes"}
