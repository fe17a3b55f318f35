"""The tables of a dry run."""

from bisect import bisect_right
from itertools import groupby, islice

from rich.table import Table
from rich.text import Text

from arraysplit_cli.cli import terminal
from arraysplit_cli.cli.terminal import plain
from arraysplit_cli.commands.settings import Appended, Report
from arraysplit_cli.errors import count_text, list_text, size_text
from arraysplit_cli.model.contents import Storage
from arraysplit_cli.model.elements import dtype_text
from arraysplit_cli.partition import Cut, Partition
from arraysplit_cli.plan.routes import Route

_HEAD_ROWS, _TAIL_ROWS = 12, 4
_BAR_CELLS = 40
_SHOWN_LABELS = 20
_ROUTE_WORDS = {
    Route.BYTES: "copied directly",
    Route.CHUNKS: "moved as stored chunks",
    Route.VALUES: "decoded or rearranged",
}


def _new_table(*headings: str) -> Table:
    table = Table(box=None, header_style="bold", pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading == "Size" else "left", overflow="fold")
    return table


def storage_text(storage: Storage) -> str:
    facts = [
        f"{unit} {shape}"
        for unit, shape in (("chunks", storage.chunks), ("shards", storage.shards))
        if shape
    ]
    if str(storage.compression) != "none":
        facts.append(str(storage.compression))
    if storage.lossy:
        facts.append("lossy")
    if storage.order == "F":
        facts.append("Fortran order")
    return ", ".join(facts) or "contiguous"


def show_plan(report: Report, title: str) -> None:
    job, outcome, partition = report.job, report.outcome, report.partition
    title = f"{title} ({', '.join(filter(None, [job.contents.format, report.convention]))})"
    blocks: list[Text | Table] = [Text(plain(title), "bold"), Text(), _arrays_table(report)]
    if partition:
        main = max(job.plans, key=lambda plan: plan.nbytes)
        axes = partition.axes[job.source_names[main.array]]
        blocks += [
            Text(),
            *map(_bar, partition.cuts, axes),
            Text(),
            _parts_table(report, partition, main.array),
        ]
    routes = [
        f"{size_text(n)} {words}"
        for route, words in _ROUTE_WORDS.items()
        if (n := outcome.routes[route])
    ]
    budget = outcome.budget
    threads = count_text(budget.workers, "thread")
    blocks.append(Text())
    for dimension, words in job.bindings.items():
        if len(words) > 1:
            kinds = {
                word: [name for name in words if words[name] == word]
                for word in set(words.values())
            }
            each = (f"{word}: {list_text(names, 6)}" for word, names in sorted(kinds.items()))
            blocks.append(Text(plain(f"Bindings to {dimension} - {'; '.join(each)}.")))
    if job.left_out:
        blocks.append(Text(plain(f"Left out: {list_text(job.left_out, 20)}.")))
    if report.appended:
        blocks.append(Text(_append_text(report.appended)))
    blocks += [Text(f"Data: {'; '.join(routes) or 'none'}.")]
    if budget.stage_count > 1:
        temporary = f"{size_text(budget.temporary_bytes)} of temporary space (see --temp-dir)"
        is_scattered = any(plan.source.scattered_axis is not None for plan in job.work)
        why = "as the rows are scattered" if is_scattered else "as the chunks cross"
        blocks.append(Text(f"Stages: {budget.stage_count}, {why}, with {temporary}."))
    blocks += [
        Text(f"Memory: up to {size_text(budget.peak)} of {size_text(budget.cap)}, on {threads}."),
        Text("Dry run: nothing was written.", "dim"),
    ]
    terminal.render(*blocks)


def _append_text(appended: Appended) -> str:
    text = f"Append: {count_text(appended.added, 'new record')}"
    if held := appended.skipped + appended.replaced:
        text += f", and {held:,} that the archive holds"
    if appended.linked_bytes:
        return f"{text}. Its unchanged {size_text(appended.linked_bytes)} are hard-linked."
    is_written = appended.added or appended.replaced
    return f"{text}. The whole file is written again." if is_written else f"{text}."


def _shown(count: int) -> list[int | None]:
    """Return the first and last rows, with None for those between."""
    if count <= _HEAD_ROWS + _TAIL_ROWS + 1:
        return list(range(count))
    return [*range(_HEAD_ROWS), None, *range(count - _TAIL_ROWS, count)]


def _elision(count: int) -> str:
    return f"... {count - _HEAD_ROWS - _TAIL_ROWS:,} more"


def _arrays_table(report: Report) -> Table:
    table = _new_table("Array", "Shape", "Dtype", "Stored as")
    pairs = [
        pair
        for pair in zip(report.job.plans, report.job.contents.variables, strict=True)
        if pair[1].has_values
    ]
    for row in _shown(len(pairs)):
        if row is None:
            table.add_row(_elision(len(pairs)), style="dim")
            continue
        plan, variable = pairs[row]
        shape = str(variable.shape if report.appended else plan.shape)
        if not (report.partition or report.appended) and plan.shape != variable.shape:
            shape += f" -> {variable.shape}"
        if (
            report.partition
            and len(plan.outputs.copies) == report.partition.count
            and not any(plan.outputs.strides)
        ):
            shape += " copied"
        table.add_row(
            plain(variable.name or "array"),
            shape,
            plain(dtype_text(variable.dtype))[:60],
            storage_text(variable.storage),
        )
    return table


def _bar(cut: Cut, axis: int | None) -> Text:
    """Return a picture of the cuts, in which the parts alternate between two shades."""
    length, count, only = cut.edges[-1], len(cut.edges) - 1, cut.only
    cells = _BAR_CELLS
    if 0 < count <= cells and length % count == 0:  # Equal parts must look equal.
        cells -= cells % count
    owners = [bisect_right(cut.edges, (2 * i + 1) * length // (2 * cells)) for i in range(cells)]
    bar = Text(f"{plain(cut.name or f'axis {axis}')}  0 ")
    for number, (owner, run) in enumerate(groupby(owners)):
        shade = "·" if only and owner - 1 not in only else "█░"[number % 2]
        bar.append(shade * len(list(run)), "cyan")
    facts = [f" {length}", f"in {count_text(len(only) if only else count, 'part')}"]
    if any(cut.overlap):
        facts.append(f"overlap {':'.join(map(str, dict.fromkeys(cut.overlap)))}")
    if cut.windows:
        facts.append(f"stride {cut.windows.stride}")
    if left_out := cut.spans.edges[0] + cut.spans.left_out + cut.skipped:
        facts.append(f"{left_out} left out")
    return bar.append(", ".join(facts))


def _parts_table(report: Report, partition: Partition, main: int) -> Table:
    job = report.job
    margins = any(any(cut.overlap) or cut.padded_core is not None for cut in partition.cuts)
    are_windows = any(cut.windows for cut in partition.cuts)  # Their ranges are all they hold.
    margins &= not are_windows
    of = f" of {plain(job.contents.variables[main].name)}" if len(job.contents.arrays) > 1 else ""
    overlap = ["Overlap"] if margins else []
    labels = ["Labels"] if report.label_counts else []
    holds = "Arrays" if job.holdings else f"Shape{of}"
    table = _new_table("Part", "Range", *overlap, holds, "Size", *labels)
    for file in _shown(partition.count):
        if file is None:
            table.add_row(_elision(partition.count), style="dim")
            continue
        held, core = partition.bounds(file)
        shown = zip(*(held if are_windows else core), strict=True)
        ranges = ", ".join(f"{start}:{stop}" for start, stop in shown)
        extra = ", ".join(
            f"-{low - start} +{stop - high}"
            for start, stop, low, high in zip(*held, *core, strict=True)
        )
        shape = str(len(job.holdings[file]) if job.holdings else job.shapes(file)[main])
        size = size_text(job.file_bytes(file))
        cells = [plain(job.names[file]), ranges, *([extra] if margins else []), shape, size]
        if report.label_counts:
            counts = report.label_counts(file)
            text = ", ".join(f"{label}: {n:,}" for label, n in islice(counts, _SHOWN_LABELS))
            more = sum(1 for _ in counts)
            cells.append(plain(f"{text} and {more:,} more" if more else text))
        table.add_row(*cells)
    return table
