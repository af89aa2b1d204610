"""``agentsuite schema``: a JSON Schema, with the project's own checks and adapters in it."""

import argparse
import json

from pytest_agentsuite.pytest_plugin.startup import load_extensions
from pytest_agentsuite.suite.schemas import SCHEMAS

EXAMPLE = "agentsuite schema case > case.schema.json"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "kind", choices=SCHEMAS, help="For case files, fixture.yaml or agentsuite.yaml."
    )


def run(args: argparse.Namespace) -> int:
    print(json.dumps(SCHEMAS[args.kind](load_extensions().registry), indent=2))
    return 0
