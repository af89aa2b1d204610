"""Holding a judge's model to the form of its verdict, on servers that can."""

from collections.abc import Awaitable, Callable

from pytest_agentsuite.errors import InfrastructureError, Unverifiable
from pytest_agentsuite.traffic.apis import Api, Json, Step

_RIVALS = {"grammar", "json_schema", "guided_json", "structured_outputs", "output_format"}
"""Other parameters by which a user sets the form: llama.cpp's, vLLM's, and Anthropic's first."""
_REFUSED = (400, 422)
_MAYBE_REFUSED = (*_REFUSED, 200, 404, 500, 501)
"""Some servers crash on the parameter, find no route for it, or send a 200 with no answer."""


class StructuredOutput:
    """One for each adapter. It learns whether the server takes a schema.

    Servers word a refusal in many ways, so the proof is that the same request works without it.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._has_worked = self._was_refused = False

    async def ask(
        self,
        send: Callable[[Json], Awaitable[Step]],
        last_status: Callable[[], int | None],
        request: Json,
        schema: Json,
    ) -> Step:
        shaped = self._with_schema(request, schema)
        if shaped is None or (self._was_refused and not self._has_worked):
            return await send(request)
        try:
            step = await send(shaped)
        except (Unverifiable, InfrastructureError):
            if last_status() not in (_REFUSED if self._has_worked else _MAYBE_REFUSED):
                raise
        else:
            if step.text.strip():
                self._has_worked = True
            if self._has_worked or step.refused or step.fault():
                return step
        step = await send(request)
        self._was_refused = self._was_refused or bool(step.text.strip())
        return step

    def _with_schema(self, request: Json, schema: Json) -> Json | None:
        """None if the user's own parameters set the form of the answer."""
        [(name, ours)] = self._api.structured("verdict", schema).items()
        if not _RIVALS.isdisjoint(request):
            return None
        if name not in request:
            return request | {name: ours}
        # In two of the APIs, the format shares its parameter with others, such as the effort.
        own = request[name]
        is_free = "format" in ours and isinstance(own, dict) and "format" not in own
        return request | {name: own | ours} if is_free else None
