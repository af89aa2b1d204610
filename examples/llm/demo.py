"""Gate a prompt change against a real model, with two chat agents and a watched one.

Saves a baseline with prompts/v1.md, then gates prompts/v2.md, which has lost its examples of a
tool call. Exits 0 if the gate catches that for all three.
"""

import importlib.util
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import server

HERE = Path(__file__).resolve().parent
CACHE = HERE / ".cache"
AGENTS = {"openai", "anthropic", "watched"}
NEEDED = ["agents", "genai_prices", "gguf", "huggingface_hub", "pytest_agentsuite"]


def main() -> None:
    if absent := [name for name in NEEDED if not importlib.util.find_spec(name)]:
        raise SystemExit(
            f"The demo needs {', '.join(absent)}. In the repository's root, run:\n"
            "  pip install -e '.[llm-demo]'"
        )
    from model import model_file

    CACHE.mkdir(exist_ok=True)
    program, model, key = server.program(CACHE), model_file(CACHE), secrets.token_hex(16)
    with server.serving(program, model, key, CACHE / "server.log") as url:
        variables = {"LLM_URL": url, "LLM_KEY": key}
        if run_suite("--save-baseline=demo", variables | {"LLM_PROMPT": "prompts/v1.md"}):
            raise SystemExit("No baseline was saved.")
        status = run_suite("--baseline=demo", variables | {"LLM_PROMPT": "prompts/v2.md"})
    if status != 1 or regressed_agents() != AGENTS:
        raise SystemExit("The gate did not report a regression for every agent.")
    print("\nAs intended: the gate failed the new prompt for every agent.")


def run_suite(option: str, variables: dict[str, str]) -> int:
    arguments = ["pytest", "--agentsuite", option, "-q"]
    print(f"\n$ LLM_PROMPT={variables['LLM_PROMPT']} {' '.join(arguments)}", flush=True)
    return subprocess.call([sys.executable, "-m", *arguments], cwd=HERE, env=os.environ | variables)


def regressed_agents() -> set[str]:
    run = json.loads(max(HERE.glob("results/run-*/run.json")).read_bytes())
    return {change["agent"] for change in run["changes"] if change["change"] == "regressed"}


if __name__ == "__main__":
    main()
