"""Checks the published JSON schemas. Run this file as a script to regenerate them."""

import json
from pathlib import Path

import pytest

from idkmesh.domain.route import RoutingDecision
from idkmesh.domain.work import WorkUnit

FOLDER = Path(__file__).parents[3] / "docs" / "schemas"
MODELS = {"work-unit.v1.json": WorkUnit, "routing-decision.v1.json": RoutingDecision}


def schema_of(model):
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}


@pytest.mark.parametrize("name", MODELS)
def test_the_published_schema_is_current(name):
    assert json.loads((FOLDER / name).read_text()) == schema_of(MODELS[name]), f"run python {__file__}"


if __name__ == "__main__":
    for name, model in MODELS.items():
        (FOLDER / name).write_text(json.dumps(schema_of(model), indent=2) + "\n")
