"""The command line. Commands import JAX and scikit-learn only once they need them."""

from stratagp.cli import signals


def main() -> None:
    with signals.handled():
        from stratagp.cli.app import app

        # Polars has put a handler in front, under which Ctrl-C cannot end a wait for standard input.
        signals.listen()
        app(prog_name="stratagp")
