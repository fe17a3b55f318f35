"""Rules of the architecture that import-linter cannot express."""

import ast
import graphlib

from tests.support import ROOT

PACKAGE = ROOT / "arraysplit_cli"
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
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


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in TREES else node.module


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: set(imports(tree)) & TREES.keys() - {name} for name, tree in TREES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES) > 100


def test_only_storage_and_the_commit_step_touch_the_files_of_a_job():
    allowed = tuple(f"arraysplit_cli.{name}" for name in (*MAY_TOUCH_FILES, *OTHER_FILES))
    calls = [
        (name, call)
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and ((call := ast.unparse(node.func)) in FILE_SYSTEM_CALLS or call.startswith("shutil."))
    ]
    assert calls
    assert [(name, call) for name, call in calls if not name.startswith(allowed)] == []
