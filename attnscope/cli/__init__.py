"""The command line: arguments and printing only. Commands import what they need, so that --help is instant."""

import sys

import typer

from attnscope.cli import capturing, reading, training
from attnscope.errors import AttnscopeError

app = typer.Typer(
    help="See where a vision model looks, and whether it is overfitting, while it trains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    capturing.capture, training.train, training.demo, reading.view, reading.diagnose, reading.compare,
    reading.report, reading.export,
):  # fmt: skip
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from attnscope import __version__

        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # File names need not be valid in the terminal's encoding.
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="attnscope")
    except AttnscopeError as error:
        from attnscope.cli.printing import plain

        sys.exit(f"Error: {plain(str(error))}")
