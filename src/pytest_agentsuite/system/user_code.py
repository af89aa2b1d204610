"""Importing the user's functions, calling them, and showing their tracebacks without ours."""

import importlib
import inspect
import os
import traceback
from typing import Annotated, Any

from pydantic import AfterValidator

from pytest_agentsuite.errors import Unverifiable, describe

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _reference(text: str) -> str:
    module, colon, name = text.partition(":")
    if not (colon and module and name) or "/" in module or module.endswith(".py"):
        raise ValueError('must read "module:function", like my_agent:run')
    return text


Reference = Annotated[str, AfterValidator(_reference)]


def load(reference: str) -> Any:
    """The callable that ``module:name`` names."""
    module, _, path = reference.partition(":")
    try:
        found: Any = importlib.import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise Unverifiable(
            f"cannot import {reference}: {describe(error)}", user_traceback(error)
        ) from None
    if not callable(found):
        raise Unverifiable(f"{reference} is a {type(found).__name__}; name a function")
    return found


def settled(value: Any) -> Any:
    """What a function returned, awaited first if the function was async."""
    if inspect.isawaitable(value):
        from pytest_agentsuite.system.event_loop import wait_for

        return wait_for(value)
    return value


def user_traceback(error: BaseException) -> str:
    """The traceback with none of our frames. Empty if that leaves none at all."""
    top = traceback.TracebackException.from_exception(error)
    pending, frames = [top], 0
    while pending:
        link = pending.pop()
        link.stack[:] = [frame for frame in link.stack if not _is_plumbing(frame.filename)]
        frames += len(link.stack)
        chained = (link.__cause__, link.__context__, *(getattr(link, "exceptions", None) or ()))
        pending.extend(other for other in chained if other)
    return "".join(top.format()) if frames or isinstance(error, SyntaxError) else ""


def _is_plumbing(filename: str) -> bool:
    return filename.startswith((_PACKAGE, "<frozen importlib")) or filename == importlib.__file__
