"""What a user may have meant by a command or an option that does not exist, or does not fit."""

import click

from arraysplit_cli.errors import suggestion

_OPTIONS_ELSEWHERE = {
    "--parts": "--sections",
    "--random": "--shuffle",
    "--random-state": "--seed",
    "--test-size": "--fractions",
    "--ratios": "--fractions",
    "--groups": "--group-by",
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
JOBS_WITHOUT_A_COMMAND = {
    "rechunk": "convert SOURCE --chunks SHAPE -o OUTPUT",
    "merge": "join FILE... -o OUTPUT",
    "concat": "join FILE... -o OUTPUT",
    "append": "join FILE... --append -o ARCHIVE",
    "stitch": "join PARTS --from DIR --blend linear -o OUTPUT",
    "stack": "join FILE... --stack -o OUTPUT",
    "shuffle": "split SOURCE --shuffle -n N",
    "reshard": "split FILE... --concat -n N",
    "shard": "split SOURCE --max-bytes SIZE",
    "help": "COMMAND -h",
    "tile": "split SOURCE --axis 0,1 --size K",
}


def for_option(context: click.Context, typed: str) -> str:
    program = context.find_root().command
    assert isinstance(program, click.Group)
    flags = {
        name: [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
        for name, command in program.commands.items()
    }
    own = flags[str(context.command.name)]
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


def for_clash(*flags: str) -> str:
    """To split "by patient" mostly means that no patient lies in two parts."""
    if "--by" in flags and not {"--fractions", "--sections"}.isdisjoint(flags):
        return " To keep the rows of each label in one part, give --group-by in the place of --by."
    return ""
