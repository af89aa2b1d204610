"""What is stored of an attempt's model calls: each text once, and the versions that they show."""

from collections.abc import Callable

from pytest_agentsuite.records.result import ModelCall
from pytest_agentsuite.records.values import as_text, digest
from pytest_agentsuite.traffic.apis.wire import Said, Sent


class Log:
    def __init__(self) -> None:
        self.calls: list[ModelCall] = []
        self.versions: list[dict[str, str]] = []
        self._said: set[Said] = set()
        self._prompt: str | None = None
        self._prompt_version = ""

    def add(
        self,
        api: str,
        sent: Sent,
        calls_before: int,
        seconds: float,
        turn: int,
        scrub: Callable[[str], str],
    ) -> ModelCall:
        """Add a request. ``scrub`` removes what must not count towards a version."""

        def fingerprint(text: str) -> str:
            return digest(scrub(text).encode(errors="replace")) if text else "none"

        new = [item for item in sent.history if isinstance(item, Said) and item not in self._said]
        self._said.update(new)
        prompt = None if sent.prompt == self._prompt else sent.prompt
        if prompt is not None:
            self._prompt, self._prompt_version = prompt, fingerprint(prompt)
        tools = sorted((vars(tool) for tool in sent.tools), key=lambda tool: tool["name"])
        versions = {
            "prompt": self._prompt_version,
            "model": sent.model or "unnamed",
            "tools": fingerprint(as_text(tools) if tools else ""),
        }
        if versions not in self.versions:
            self.versions.append(versions)
        messages = [{"role": role, "content": text} for role, text in new]
        call = ModelCall(
            api, sent.model, calls_before, round(seconds, 6), prompt, messages, turn=turn
        )
        self.calls.append(call)
        return call

    def add_reply(self, call: ModelCall, text: str, usage: dict[str, int] | None) -> None:
        call.text, call.usage = text, usage
        self._said.add(Said("assistant", text))
