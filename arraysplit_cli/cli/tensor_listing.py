"""What `info` prints of a checkpoint, in which the layers repeat hundreds of tensors."""

import re
from collections.abc import Iterator, Sequence
from math import prod

from arraysplit_cli.errors import size_text
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.elements import dtype_text

_MOST_ALONE = 20
"""Up to so many tensors each get a line."""
_NUMBER = re.compile(r"(?<![^./_])\d+(?![^./_])")


def tensor_lines(tensors: Sequence[Variable]) -> Iterator[tuple[str, str]]:
    """Yield a name and its facts. Tensors that differ only in their numbers share them."""
    alike: dict[object, list[Variable]] = {}
    for tensor in tensors:
        pattern = _NUMBER.split(tensor.name) if len(tensors) > _MOST_ALONE else [tensor.name]
        alike.setdefault((*pattern, tensor.shape, tensor.dtype), []).append(tensor)
    for first, *others in alike.values():
        size = size_text(first.nbytes)
        size = f"{len(others) + 1:,} x {size}" if others else size
        name = _shared_name([first.name, *(tensor.name for tensor in others)])
        yield name, f"{first.shape}  {dtype_text(first.dtype)}  {size}"


def _shared_name(names: Sequence[str]) -> str:
    """Return the names as a shell would expand them, such as h.{0..11}.bias, or else a pattern."""
    columns = [list(dict.fromkeys(own)) for own in zip(*map(_NUMBER.findall, names), strict=True)]
    is_full = prod(map(len, columns)) == len(names)

    def shown(numbers: list[str]) -> str:
        if not numbers[1:]:
            return numbers[0]
        if is_full and numbers == [str(int(numbers[0]) + n) for n in range(len(numbers))]:
            return f"{{{numbers[0]}..{numbers[-1]}}}"
        return f"{{{','.join(numbers)}}}" if is_full and len(numbers) <= 8 else "*"

    texts = map(shown, columns)
    return _NUMBER.sub(lambda _: next(texts), names[0])
