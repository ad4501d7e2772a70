"""The commands and their flags, as `--help` has them."""

import typer

from handfast.cli import app
from tests.docs.generated.markdown import literal, table


def every_command(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from every_command(command, f"{prefix}{name} ")
        elif not command.hidden:
            yield prefix + name, command


def summary():
    rows = [(f"`{name}`", literal(command.help.partition("\n\n")[0])) for name, command in every_command()]
    return table(["Command", "Does"], rows)


def flags():
    sections = []
    for name, command in every_command():
        context = typer.Context(command)
        usage = " ".join(["handfast", name, *command.collect_usage_pieces(context)])
        records = filter(None, (param.get_help_record(context) for param in command.params))
        rows = [(f"`{spelling.replace('|', ', ')}`", literal(meaning)) for spelling, meaning in records]
        sections += [f"### handfast {name}", literal(command.help), f"`{usage}`", table(["Takes", "Means"], rows)]
    return "\n\n".join(sections)
