"""The command line: arguments and printing only. Commands import what they need, so that --help is instant."""

import sys
import warnings

import typer

from attnscope.cli import auditing, capturing, demo, reading, training
from attnscope.errors import AttnscopeError, DamageWarning
from attnscope.version import VERSION

app = typer.Typer(
    help="See where a vision model looks, and whether it is overfitting, while it trains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    auditing.audit, capturing.capture, training.train, training.improve, demo.demo, reading.view,
    reading.diagnose, reading.compare, reading.report, reading.export,
):  # fmt: skip
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    pass


def _show_warning(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: object) -> None:
    """Damage is told in plain words, with no line of our source."""
    from attnscope.cli.printing import notice

    is_damage = issubclass(category, DamageWarning)
    notice(f"Warning: {message}" if is_damage else warnings.formatwarning(message, category, filename, lineno).rstrip())


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # File names need not be valid in the terminal's encoding.
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            warnings.simplefilter("always", DamageWarning)
            app(prog_name="attnscope")
    except AttnscopeError as error:
        from attnscope.cli.printing import plain

        sys.exit(f"Error: {plain(str(error))}")
