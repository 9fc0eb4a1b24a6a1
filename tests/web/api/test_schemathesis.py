import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mesh import FIX
from tests.support.web import EVERY_ROLE, address, program

# Known ids and names get requests past "not found". The stream gets a closed delegation, so that it ends.
# Schemathesis's own list of refusals lacks 413, which is the answer to a body over the size limit.
CONFIG = """
[checks.negative_data_rejection]
expected-statuses = [400, 401, 403, 404, 405, 406, 409, 413, 415, 422, 428, 429]
[[operations]]
include-path-regex = "/stream$"
parameters = {{ "path.id" = "{closed}" }}

[[operations]]
include-path-regex = "^/v1/delegations/.*/(decisions|cancel|diff|log|events)$"
parameters = {{ "path.id" = "{waiting}" }}

[[operations]]
include-path-regex = "^/v1/connections/"
parameters = {{ "path.name" = "spare" }}
"""
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,"
    "negative_data_rejection,ignored_auth"
)


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("known_ids", [True, False])
def test_schemathesis_finds_no_server_error(mesh, known_ids):
    mesh.configure(mesh.agent(FIX, max_runs_per_day=4), mesh.agent(FIX, "spare", tiers=["T0"]))
    closed, waiting = mesh.run()["id"], mesh.run("--again")["id"]
    mesh.cli("approve", closed)
    config = CONFIG.format(closed=closed, waiting=waiting)
    (mesh.folder / "schemathesis.toml").write_text(config if known_ids else config.split("\n\n")[0])
    token = program(mesh, *EVERY_ROLE).headers["authorization"]
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{address(mesh)}/openapi.json"),
            *("--header", f"Authorization: {token}", "--include-path-regex", "^/v1/", "--checks", CHECKS),
            *("--phases", "examples,coverage,fuzzing", "--max-examples", "50", "--seed", "1"),
            *("--max-redirects", "0", "--suppress-health-check", "all"),
        ],
        cwd=mesh.folder,
        env=mesh.env,
        capture_output=True,
        text=True,
    )
    print(done.stdout[-6000:])
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in mesh.service_log()
