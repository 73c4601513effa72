"""The ASGI application: admits each request, reads it, and hands it to its endpoint."""

import functools
import json
import time
from collections.abc import Mapping
from typing import TypeVar

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from dusknet.errors import DusknetError, suggestion
from dusknet.inference.model import Model
from dusknet.serve import access
from dusknet.serve.endpoints import ENDPOINTS, Call, Endpoint, Json, Service, check_defaults
from dusknet.serve.limits import Limits
from dusknet.serve.metrics import Metrics
from dusknet.serve.openapi import description
from dusknet.serve.scheduler import Scheduler
from dusknet.serve.schemas import DetectOptions, Options
from dusknet.serve.uploads import Uploads, is_form

SomeOptions = TypeVar("SomeOptions", bound=Options)


class App(Starlette):
    """Serves `models` under their names. `defaults` has values for the options that a request leaves out."""

    def __init__(self, models: Mapping[str, Model], key: str | None, limits: Limits, defaults: Json) -> None:
        checked = _parse(DetectOptions, defaults)
        check_defaults(checked, models)
        self._key = key
        self._defaults = {e.options: checked.model_dump(include=set(e.options.model_fields)) for e in ENDPOINTS}
        self.scheduler = scheduler = Scheduler(models.values(), limits.queue)
        self._service = Service(models, checked, scheduler, Uploads(limits), Metrics(lambda: scheduler.pending))
        stated = {name: None if isinstance(value, dict) else value for name, value in checked.model_dump().items()}
        described = description(stated, key is not None)

        async def describe(*_: object) -> Json:
            return described

        endpoints = (*ENDPOINTS, Endpoint("GET", "/openapi.json", describe, "application/json", is_public=True))
        routes = [Route(each.path, functools.partial(self._respond, each), methods=[each.method]) for each in endpoints]
        super().__init__(routes=routes, exception_handlers={HTTPException: _failure, Exception: _failure})
        self.router.redirect_slashes = False  # a redirection would repeat the Host header unchecked

    async def _respond(self, endpoint: Endpoint, request: Request) -> Response:
        start, status = time.perf_counter(), 500
        try:
            answer = await self._answer(endpoint, request)
            status = 200
        except HTTPException as error:
            status = error.status_code
            return await _failure(request, error)
        finally:
            self._service.metrics.count(endpoint.path, status, time.perf_counter() - start)
        return Response(answer, media_type=str(endpoint.answer)) if isinstance(answer, bytes) else _json(answer)

    async def _answer(self, endpoint: Endpoint, request: Request) -> Json | bytes:
        """Refuses all that it can before it reads the body. DeepStack's clients send their key within the form."""
        key, token = None if endpoint.is_public else self._key, access.bearer_token(request.headers)
        if self._key is None:
            access.check_local(request.headers)
        if key and (token or not is_form(request)):
            access.check_key(token, key)
        if endpoint.takes_picture:
            self.scheduler.check_room()
        async with self._service.uploads.read(request) as upload:
            given = {name: value for name, value in {**request.query_params, **upload.fields}.items() if value}
            given.pop("api_key", None)
            if key and not token:
                access.check_key(upload.fields.get("api_key"), key)
            try:
                options = _parse(endpoint.options, self._defaults[endpoint.options] | given)
            except DusknetError as error:
                raise HTTPException(400, str(error)) from None
            return await endpoint.handler(self._service, Call(request, upload, options))


def _parse(kind: type[SomeOptions], values: Json) -> SomeOptions:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
    name = str(first["loc"][0]) if first["loc"] else "an option"
    if first["type"] == "extra_forbidden":
        hint = suggestion(name, kind.model_fields) or f"; there are {', '.join(kind.model_fields)}"
        raise DusknetError(f"there is no option {name}{hint}")
    raise DusknetError(f"{name} {first['msg'].removeprefix('Input ')}")


def _json(content: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Starlette's JSONResponse would fail on a class name with a stray byte, which ASCII escapes can carry."""
    return Response(json.dumps(content), status, headers, "application/json")


async def _failure(_: Request, error: Exception) -> Response:
    """Every failure is JSON, since Frigate parses the body whatever the status."""
    if not isinstance(error, HTTPException):
        error = HTTPException(500, "the server failed; its log has the cause")
    return _json({"success": False, "error": error.detail}, error.status_code, error.headers)
