"""The Typer application with all commands, and the conversion of errors to messages and exit codes."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Annotated

import typer

import stratagp
from stratagp.cli.compare import compare
from stratagp.cli.console import FirstOfEachKind, tell
from stratagp.cli.demo import demo
from stratagp.cli.evaluate import evaluate
from stratagp.cli.export import export
from stratagp.cli.fit import fit
from stratagp.cli.infer import infer
from stratagp.cli.inspect import inspect
from stratagp.cli.predict import predict
from stratagp.cli.report import report
from stratagp.cli.sensitivity import sensitivity
from stratagp.cli.serve import serve
from stratagp.cli.suggest import suggest
from stratagp.cli.update import update
from stratagp.common.errors import DataWarning, FitWarning, InputError, StrataGPError

INTERRUPTED = 130

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(stratagp.__version__)
        raise typer.Exit


@app.callback()
def _overview(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Predictions with honest uncertainty from a table, by deep Gaussian processes.

    Try `stratagp demo`. Then, for your own table:

    * `stratagp fit data.csv --target strength --out model.gp`

    * `stratagp predict model.gp new.csv --out predictions.csv`

    * `stratagp report model.gp test.csv --out report.html`
    """


def _with_plain_failures(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that warnings and expected errors are printed as plain lines, without a traceback.

    The exit code is 2 for bad input or a file error, 130 for Ctrl-C, and 1 for other failures.
    """

    @wraps(command)
    def run(**arguments: object) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", DataWarning)
                warnings.simplefilter("always", FitWarning)
                said = FirstOfEachKind()
                warnings.showwarning = lambda message, *_, **__: said.tell(f"Warning: {message}")
                return command(**arguments)
        except BrokenPipeError:
            raise
        except StrataGPError as error:
            message, code = str(error), 2 if isinstance(error, InputError) else 1
        except OSError as error:
            message, code = f"{error.filename}: {error.strerror}." if error.filename else str(error), 2
        except MemoryError:
            message, code = "There is not enough memory. Use fewer rows or columns.", 1
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None
        tell(f"Error: {message}")
        raise typer.Exit(code)

    return run


for _command in (
    demo,
    inspect,
    fit,
    predict,
    evaluate,
    report,
    compare,
    update,
    suggest,
    sensitivity,
    infer,
    export,
    serve,
):
    app.command()(_with_plain_failures(_command))
