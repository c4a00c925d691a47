"""The command `stratagp serve`, which runs the what-if page and the prediction API."""

import secrets
import socket
import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from stratagp.cli.console import show, tell
from stratagp.cli.options import ModelFile
from stratagp.cli.saved_model import load_estimator
from stratagp.common.errors import InputError, StrataGPError
from stratagp.common.messages import quoted

_SHUTDOWN_SECONDS = 2


def _listen(host: str, port: int) -> socket.socket:
    """Open the port here rather than in uvicorn, so that a failure is a plain error and port 0 can be reported."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot listen on port {port} of {quoted(host)}: {cause}. Change --port or --host.") from None
    # Connections inherit this option. Without it, each small response would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    model: ModelFile,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port. 0 takes any free one.")] = 8000,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen. Any but loopback, such as `0.0.0.0`, needs a token."),
    ] = "127.0.0.1",
) -> None:
    """Serve a page for what-if questions, and an API.

    The page has a control and a curve for each input, and takes files. Programs call `POST /predict`, which
    `/openapi.json` describes. It runs until Ctrl-C.
    """
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise StrataGPError("Serving needs the packages starlette and uvicorn: pip install 'stratagp[serve]'.")
    with _listen(host, port) as listener:
        import uvicorn

        from stratagp.server import create_app
        from stratagp.server.guard import LOOPBACK_NAMES, is_network_address

        address, port = listener.getsockname()[:2]
        name = socket.gethostname() if address in ("0.0.0.0", "::") else f"[{address}]" if ":" in address else address
        token = secrets.token_urlsafe(24) if is_network_address(address) else None
        app = create_app(load_estimator(model), token=token, hosts=None if token else [*LOOPBACK_NAMES, name])
        # A browser never sends what follows the #, so the token stays out of every log.
        show(f"http://{name}:{port}/" + (f"#token={token}" if token else ""))
        sys.stdout.flush()
        if token:
            tell(f"Other machines can reach this server, so requests need the header 'Authorization: Bearer {token}'.")
            tell("The traffic is not encrypted. Outside a network that you trust, put a proxy with HTTPS in front.")
        tell(f"Serving {model} at that address. Ctrl-C stops it.")
        config = uvicorn.Config(
            app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )
        uvicorn.Server(config).run([listener])
