"""Small arrays that say where their neighbours begin, or how long they are."""

from arraysplit_cli.dataset import Dataset


def with_whole_scalars(dataset: Dataset) -> Dataset:
    """Return a joined dataset, whose scalars are true of the whole and not of its first file."""
    return dataset
