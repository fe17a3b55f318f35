"""Rules of the architecture that import-linter cannot express."""

import ast
import graphlib

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "arraysplit_cli"
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
FILE_SYSTEM_CALLS = {
    "open",
    *(
        f"os.{name}"
        for name in ["open", "stat", "lstat", "listdir", "scandir", "walk", "access", "utime"]
    ),
    *(
        f"os.{name}"
        for name in ["mkdir", "makedirs", "rename", "replace", "link", "remove", "unlink", "rmdir"]
    ),
    *(f"os.path.{name}" for name in ["exists", "lexists", "isfile", "isdir", "islink", "getsize"]),
}
MAY_TOUCH_FILES = ("storage", "engine.commit")
OTHER_FILES = {
    "cli.terminal": "the null device",
    "engine.copy.open_files": "the null device",
    "limits": "what the system says of this process",
    "engine.executors": "a scheduler's file, and a worker's view of the shared disk",
}


@pytest.fixture(scope="module")
def trees():
    return {name: ast.parse(path.read_text()) for name, path in MODULES.items()}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in MODULES else node.module


def test_no_modules_import_each_other_in_a_circle(trees):
    graph = {name: set(imports(tree)) & MODULES.keys() - {name} for name, tree in trees.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(trees) > 100


def test_only_storage_and_the_commit_step_touch_the_files_of_a_job(trees):
    allowed = tuple(f"arraysplit_cli.{name}" for name in (*MAY_TOUCH_FILES, *OTHER_FILES))
    calls = [
        (name, call)
        for name, tree in trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and ((call := ast.unparse(node.func)) in FILE_SYSTEM_CALLS or call.startswith("shutil."))
    ]
    assert calls
    assert [(name, call) for name, call in calls if not name.startswith(allowed)] == []
