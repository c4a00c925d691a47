"""The command line. Commands import JAX and scikit-learn only once they need them."""

from stratagp.cli import signals


def main() -> None:
    """Run the `stratagp` command, with signals handled from the very start."""
    with signals.handled():
        from stratagp.cli.app import app

        # Importing Polars installs its own handler, under which Ctrl-C cannot interrupt a wait for standard input.
        signals.listen()
        app(prog_name="stratagp")
