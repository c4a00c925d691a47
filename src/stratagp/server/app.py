"""The server's routes, and the conversion of errors to HTTP responses."""

import asyncio
import copy
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.estimators import load
from stratagp.estimators.base import GPEstimator, fitted_model
from stratagp.predictions.tables import Asked, prediction_columns
from stratagp.server import limits
from stratagp.server.api import Api
from stratagp.server.batching import Batcher
from stratagp.server.guard import LOOPBACK_NAMES, Guard
from stratagp.server.openapi import describe_api
from stratagp.server.profiler import Answer, Profiler, Question
from stratagp.server.rows import BadCell
from stratagp.server.uploads import FileOptions, predict_file

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# Larger requests are not batched, since they would delay the small ones in their batch.
_MOST_BATCHED_ROWS, _MOST_BATCHED_BYTES = 64, 65_536


def _json(content: object, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


def _constant(path: str, content: bytes, media_type: str = "application/json") -> Route:
    """Make a route that always returns the same content."""

    async def endpoint(request: Request) -> Response:
        return Response(content, media_type=media_type)

    return Route(path, endpoint)


def _page_routes() -> list[Route]:
    """Make a route for each of the page's files. They are read now, so no request can name a path on the disk."""
    routes = []
    for file in files(__package__).joinpath("page").iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            routes.append(
                _constant("/" if file.name == "index.html" else f"/page/{file.name}", file.read_bytes(), media_type)
            )
    return routes


def _refuse_invalid(request: Request, error: Any) -> Response:
    """Turn a validation error in a request's body into a response that describes the first problem."""
    first = error.errors(include_input=False)[0]
    match first["loc"]:
        case ("rows", int(row), str(column), *_):
            problem = "must be a number, text, true, false or null."
            message = f"Row {row + 1} (counting from 1) of column {quoted(column)} {problem}"
            return _refuse_input(request, BadCell(message, row + 1, column))
        case ():
            return _json({"error": f"The body must be a JSON object. {first['msg']}."}, 400)
        case place:
            return _json({"error": f"{quoted('.'.join(map(str, place)))}: {first['msg']}."}, 422)


def _refuse_input(request: Request, error: Exception) -> Response:
    """Turn an `InputError` into a response with status 422, or 413 for a request that is too large."""
    cell = {"row": error.row, "column": error.column} if isinstance(error, BadCell) else {}
    return _json({"error": str(error)} | cell, 413 if isinstance(error, limits.TooLarge) else 422)


def _refuse_request(request: Request, error: Any) -> Response:
    response = _json({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _model_routes(estimator: GPEstimator, has_token: bool) -> list[Route]:
    """Make the routes that use the model: the API, and the requests of the what-if page."""
    api = Api(fitted_model(estimator))
    profiler, batcher = Profiler(estimator, api), Batcher(api.answer)
    # The sliders have a thread of their own, so that they never wait for a file or an explanation.
    for_sliders, for_long_work = ThreadPoolExecutor(1, "stratagp-sliders"), ThreadPoolExecutor(2, "stratagp-long-work")

    async def respond(threads: ThreadPoolExecutor, compute: Callable[[], object]) -> Response:
        return await asyncio.wrap_future(threads.submit(lambda: _json(compute())))

    async def predict(request: Request) -> Response:
        body = await request.body()
        asked = api.read(body)
        if asked.explain or len(asked.rows) > _MOST_BATCHED_ROWS or len(body) > _MOST_BATCHED_BYTES:
            return await respond(for_long_work, lambda: api.answer([asked])[0])
        return _json(await batcher.submit(asked, kind=asked.model_dump_json(exclude={"rows"})))

    async def upload(request: Request) -> Response:
        options = FileOptions.model_validate_json(request.query_params.get("options", "{}"))
        content = await request.body()
        return await respond(for_long_work, lambda: predict_file(api.fitted, content, options))

    def page_question(path: str, answer: Callable[[Question], Answer], threads: ThreadPoolExecutor) -> Route:
        async def endpoint(request: Request) -> Response:
            question = Question.model_validate_json(await request.body())
            return await respond(threads, lambda: answer(question))

        return Route(path, endpoint, methods=["POST"], max_body_size=limits.MOST_JSON_BYTES)

    start = profiler.space.frame(profiler.space.start)
    example = {column.name: column[0] for column in start if column.name in profiler.space.controls}
    added = prediction_columns(api.fitted, api.fitted.inputs.transform(start), Asked())
    return [
        Route("/predict", predict, methods=["POST"], max_body_size=limits.MOST_JSON_BYTES),
        _constant(
            "/openapi.json", to_json(describe_api([*profiler.space.controls.values()], example, added, has_token))
        ),
        _constant("/page/model", to_json(profiler.describe())),
        page_question("/page/profile", profiler.profile, for_sliders),
        page_question("/page/compare", profiler.compare, for_sliders),
        page_question("/page/contour", profiler.contour, for_long_work),
        page_question("/page/class-bands", profiler.class_bands, for_long_work),
        page_question("/page/contributions", profiler.contributions, for_long_work),
        Route("/page/file", upload, methods=["POST"], max_body_size=limits.MOST_FILE_BYTES),
    ]


def create_app(
    model: GPEstimator | str | os.PathLike[str], *, token: str | None = None, hosts: Sequence[str] | None = None
) -> Starlette:
    """Make an ASGI application with a model's what-if page and its API, to run alone or to mount under any path.

    With neither `token` nor `hosts`, it answers only requests from this machine, addressed to a name like localhost.

    Args:
        model: a fitted estimator, or the path of a model file. Its rows file is never read.
        token: a secret that every request about the model must carry, as `Authorization: Bearer TOKEN`.
        hosts: the host names to answer for, such as `["models.example.com"]`. With a token the default is any name.
            Without one, your own server must decide who may ask.

    Returns:
        The application. It serves the model as it is now, even if the estimator is fitted again later.
    """
    if token is not None and not (token and token.isascii() and token.isprintable() and token == token.strip()):
        raise InputError("The token must be printable ASCII, not empty, and without spaces at its ends.")
    estimator = load(model, rows=False) if isinstance(model, str | os.PathLike) else copy.copy(model)
    public = [*_page_routes(), _constant("/health", to_json({"status": "ok"}))]
    loopback_only = token is None and hosts is None
    names = LOOPBACK_NAMES if loopback_only else [hosts] if isinstance(hosts, str) else hosts
    return Starlette(
        routes=[*_model_routes(estimator, token is not None), *public],
        middleware=[
            Middleware(Guard, token, loopback_only, {route.path for route in public}),
            Middleware(TrustedHostMiddleware, names, www_redirect=False),
        ],
        exception_handlers={
            ValidationError: _refuse_invalid,
            InputError: _refuse_input,
            HTTPException: _refuse_request,
            ClientDisconnect: lambda request, error: Response(status_code=400),
        },
    )
