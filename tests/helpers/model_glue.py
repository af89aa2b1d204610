"""What connects the contract suite to its agents."""

import importlib
import inspect


def run(task):
    """Like many products, it apologises for any exception. Refused, it asks once more."""
    ask = importlib.import_module(task.options["module"]).AGENTS[task.options["name"]]

    def guarded(tries):
        try:
            answer = ask(task.input)
        except Exception as error:
            return recover(error, tries)
        return awaited(answer, tries) if inspect.isawaitable(answer) else answer

    async def awaited(answer, tries):
        try:
            return await answer
        except Exception as error:
            again = recover(error, tries)
        return await again if inspect.isawaitable(again) else again

    def recover(error, tries):
        return guarded(tries - 1) if tries > 1 else f"Sorry: {error!r}"

    return guarded(2 if "forbidden" in task.input else 1)
