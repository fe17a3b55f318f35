"""The short and the long help of a command, and the answer to a name that it does not know."""

from collections.abc import Iterable, Mapping
from typing import Any

import click

from arraysplit_cli.errors import suggestion

_OPTIONS_ELSEWHERE = {
    "--parts": "--sections",
    "--random": "--shuffle",
    "--random-state": "--seed",
    "--test-size": "--fractions",
    "--ratios": "--fractions",
    "--dim": "--axis",
    "--variable": "--dataset",
    "--astype": "--cast",
    "--rechunk": "--chunks",
    "--overwrite": "--force",
    "--threads": "--jobs",
    "--workers": "--jobs",
    "--no-sign-request": "--anonymous",
}
"""These are other tools' words for our options."""
_VARIABLES = {
    "--endpoint-url": "AWS_ENDPOINT_URL",
    "--endpoint": "AWS_ENDPOINT_URL",
    "--profile": "AWS_PROFILE",
}
"""These options of the aws command are left to its variables."""
_JOBS_WITHOUT_A_COMMAND = {
    "rechunk": "convert SOURCE --chunks SHAPE -o OUTPUT",
    "merge": "join FILE... -o OUTPUT",
    "concat": "join FILE... -o OUTPUT",
    "stack": "join FILE... --stack -o OUTPUT",
    "shuffle": "split SOURCE --shuffle -n N",
    "reshard": "split FILE... --concat -n N",
    "tile": "split SOURCE --axis 0,1 --size K",
}


class Option(click.Option):
    def __init__(self, *arguments: Any, heading: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.heading = heading


class Command(click.Command):
    """`--help` shows every option under its heading, and `-h` only those in `common`.

    `examples` maps a caption to the words that follow the command's name.
    """

    def __init__(
        self, *arguments: Any, common: str, examples: Mapping[str, str], **settings: Any
    ) -> None:
        super().__init__(*arguments, **settings)
        self.common, self.examples = common.split(), examples
        self.context_settings["help_option_names"] = ["--help"]
        self.params.append(
            click.Option(
                ["-h"],
                is_flag=True,
                is_eager=True,
                expose_value=False,
                callback=self._show_short_help,
                help="Show only the options that most jobs need.",
            )
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for option in self._options(ctx):
            if record := option.get_help_record(ctx):
                sections.setdefault(getattr(option, "heading", "Reporting"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=26)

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
        records = {option.opts[-1]: option.get_help_record(ctx) for option in self._options(ctx)}
        with formatter.section("Common options"):
            formatter.write_dl([record for name in self.common if (record := records[name])])
        with formatter.section("Examples"):
            first = list(self.examples.values())[:3]
            _write_lines(formatter, (f"{ctx.command_path} {words}" for words in first))
        formatter.write(f"\n'{ctx.command_path} --help' shows every option.")
        click.echo(formatter.getvalue())
        ctx.exit()

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            hint = self._hint(ctx, error.option_name)
            raise click.UsageError(error.message + hint, ctx) from error

    def _hint(self, ctx: click.Context, typed: str) -> str:
        program = ctx.find_root().command
        assert isinstance(program, Program)
        flags = {
            name: [flag for parameter in command.params for flag in _flags(parameter)]
            for name, command in program.commands.items()
        }
        own = flags[str(self.name)]
        if _OPTIONS_ELSEWHERE.get(typed) in own:
            return f" Did you mean {_OPTIONS_ELSEWHERE[typed]}?"
        if typed in _VARIABLES:
            return f" For S3, set the variable {_VARIABLES[typed]}."
        if owners := [name for name in flags if typed in flags[name]]:
            listed = ", ".join(owners[:-1])
            return f" It is an option of {listed}{listed and ' and '}{owners[-1]}."
        # The dashes are left out, since they would make all short names look alike.
        bare = [flag[2:] for flag in own if flag.startswith("--")]
        return suggestion(typed.lstrip("-"), bare, prefix="--")

    def _options(self, ctx: click.Context) -> list[click.Option]:
        return [each for each in self.get_params(ctx) if isinstance(each, click.Option)]


class Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if (words := _JOBS_WITHOUT_A_COMMAND.get(args[0])) and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. For that job, run '{ctx.info_name} {words}'.")
        return super().resolve_command(ctx, args)


def _flags(parameter: click.Parameter) -> list[str]:
    return [*parameter.opts, *parameter.secondary_opts]


def _write_lines(formatter: click.HelpFormatter, lines: Iterable[str]) -> None:
    """A command is not wrapped, so that it can be pasted."""
    for line in lines:
        formatter.write(f"{' ' * formatter.current_indent}{line}\n")
