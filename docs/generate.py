"""Writes commands.md from the command's own help, and dry-run.svg from a real dry run."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

from rich.console import Console
from rich.text import Text

from arraysplit_cli.cli.main import arraysplit

HERE = Path(__file__).parent
PICTURED = "split shapes.h5 --fractions 80%,10%,10% --names train,val,test --dry-run"


def reference():
    sections = ["# Commands\n\nThis is what `--help` prints. `generate.py` writes this page.\n"]
    for words in ([], *([name] for name in arraysplit.commands)):
        with redirect_stdout(io.StringIO()) as text:
            arraysplit.main(
                [*words, "--help"], "arraysplit", standalone_mode=False, terminal_width=100
            )
        sections.append(f"## {' '.join(['arraysplit', *words])}\n\n```text\n{text.getvalue()}```\n")
    return "\n".join(sections)


def picture():
    output = subprocess.check_output(
        [sys.executable, "-m", "arraysplit_cli", *PICTURED.split()],
        cwd=HERE.parent / "sample_data",
        env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "90"},
        text=True,
    )
    console = Console(record=True, width=90, file=io.StringIO())
    console.print(Text(f"$ arraysplit {PICTURED}", "bold"), Text.from_ansi(output), sep="\n")
    svg = console.export_svg(title="", unique_id="terminal")
    # Without the web fonts, the picture fetches nothing.
    return svg[: svg.index("@font-face")] + svg[svg.index(".terminal-matrix") :]


if __name__ == "__main__":
    (HERE / "commands.md").write_text(reference())
    (HERE / "dry-run.svg").write_text(picture())
