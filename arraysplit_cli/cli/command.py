"""What arraysplit adds to click's options and commands: their relations, and two forms of help."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from arraysplit_cli.cli import hints


class Option(click.Option):
    """`usage` is what the help shows, such as "-n, --sections N" or "--sort/--no-sort".

    The option `needs` one of some others, and `excludes` each of some, where its command has them.
    One that may be given only `once` is refused if it is repeated with another value.
    """

    def __init__(
        self,
        usage: str,
        help: str,
        type: Any = None,
        *,
        needs: str = "",
        excludes: str = "",
        once: bool = False,
        **settings: Any,
    ) -> None:
        names = re.split(",? ", usage)
        if names[-1].startswith("-"):
            settings = {"is_flag": True, "default": None if "/" in usage else False} | settings
        else:
            settings["metavar"] = names.pop()
        if once:
            settings |= {"multiple": True, "callback": _only_one}
        super().__init__(names, help=help, type=type, **settings)
        self.needs, self.excludes = needs.split(), excludes.split()


def _only_one(context: click.Context, parameter: click.Parameter, given: tuple[Any, ...]) -> Any:
    """Other options add up when they are repeated, so a user may expect that of this one."""
    if any(value != given[-1] for value in given) and not context.resilient_parsing:
        is_path = isinstance(parameter.type, click.Path)
        how = "" if is_path else " Several values go in one list, with commas."
        raise click.UsageError(f"{parameter.opts[-1]} is given more than once.{how}")
    return given[-1] if given else None


class Command(click.Command):
    """`--help` shows the options of all `sections`, and `-h` only those in `common`.

    `examples` maps a caption to the words that follow the command's name.
    """

    def __init__(
        self,
        name: str,
        params: list[click.Parameter],
        sections: Mapping[str, Sequence[Option]],
        common: str,
        examples: Mapping[str, str],
        **settings: Any,
    ) -> None:
        self.sections, self.common, self.examples = sections, common.split(), examples
        self.options = {each.opts[-1]: each for own in sections.values() for each in own}
        self.short_help_option = Option(
            "-h",
            "Show only the options that most jobs need.",
            is_eager=True,
            expose_value=False,
            callback=self._show_short_help,
        )
        params = [*params, *self.options.values(), self.short_help_option]
        super().__init__(name, {"help_option_names": ["--help"]}, params=params, **settings)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            hint = hints.for_option(ctx, error.option_name)
            raise click.UsageError(error.message + hint, ctx) from error

    def invoke(self, ctx: click.Context) -> Any:
        given = {
            flag: option
            for flag, option in self.options.items()
            if ctx.get_parameter_source(str(option.name)) is click.ParameterSource.COMMANDLINE
            and (value := ctx.params.get(str(option.name))) is not False
            and value is not None
        }
        for flag, option in given.items():
            for other in filter(given.__contains__, option.excludes):
                ctx.fail(f"{flag} and {other} exclude each other.{hints.for_clash(flag, other)}")
            needed = [other for other in option.needs if other in self.options]
            if needed and given.keys().isdisjoint(needed):
                ctx.fail(f"{flag} goes with {' or '.join(needed)}.")
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        *others, (last, own) = self.sections.items()
        of_help = [self.short_help_option, self.get_help_option(ctx)]
        for heading, options in [*others, (last, [*own, *filter(None, of_help)])]:
            _write_options(ctx, formatter, heading, options)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for caption, words in self.examples.items():
                _write_lines(formatter, [f"# {caption}", f"{ctx.command_path} {words}"])

    def _show_short_help(self, ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
        if not is_given or ctx.resilient_parsing:
            return
        formatter = ctx.make_formatter()
        self.format_usage(ctx, formatter)
        with formatter.indentation():
            formatter.write_text(self.short_help or "")
        _write_options(ctx, formatter, "Common options", map(self.options.__getitem__, self.common))
        with formatter.section("Examples"):
            first = list(self.examples.values())[:3]
            _write_lines(formatter, (f"{ctx.command_path} {words}" for words in first))
        formatter.write(f"\n'{ctx.command_path} --help' shows every option.")
        click.echo(formatter.getvalue())
        ctx.exit()


def _write_options(
    ctx: click.Context, formatter: click.HelpFormatter, title: str, options: Iterable[click.Option]
) -> None:
    if records := [record for option in options if (record := option.get_help_record(ctx))]:
        with formatter.section(title):
            formatter.write_dl(records, col_max=26)


def _write_lines(formatter: click.HelpFormatter, lines: Iterable[str]) -> None:
    """A command is not wrapped, so that it can be pasted."""
    for line in lines:
        formatter.write(f"{' ' * formatter.current_indent}{line}\n")
