"""What a model's reason for stopping means, in the words of every provider that we know."""

from pytest_agentsuite.model.errors import AgentFailure, InfrastructureError

ANSWERED = {"stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete"}
CALLED = {"tool_calls", "tool_call", "tool_use", "function_call"}

_CUT_OFF = "the answer was cut off at the token limit; raise that limit, or ask for less"
_FILTERED = "the provider's content filter cut the answer"
_FAILURES = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), _CUT_OFF),
    **dict.fromkeys(
        ("model_length", "model_context_window_exceeded"),
        "the answer was cut off at the end of the context window",
    ),
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened"), _FILTERED),
    **dict.fromkeys(("safety", "recitation", "prohibited_content", "sensitive"), _FILTERED),
    "malformed_function_call": "the model wrote a tool call that the provider could not read",
    "schema_enforcement_failed": "the model's output did not match the schema that was demanded",
}
_BROKEN_OFF = {"abort", "aborted", "error", "insufficient_system_resource", "network_error"}


def fault(reason: object, text: str = "") -> AgentFailure | InfrastructureError | None:
    """Why the text is no whole answer, if the reason is known to mean that."""
    # Gemini's compatible API adds its own reason after a colon.
    name = str(reason).partition(":")[0].lower()
    if name in _BROKEN_OFF:
        return InfrastructureError(f"the provider broke off its answer ({reason})")
    return AgentFailure(_FAILURES[name], text) if name in _FAILURES else None
