"""What the compose file promises. No Docker engine is needed."""

import re
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from idkmesh.domain.task_queues import WorkerRole

TOP = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((TOP / "docker-compose.temporal.yml").read_text())
WORKERS = {name: service for name, service in COMPOSE["services"].items() if "profiles" in service}
SERVICES = {name: service for name, service in COMPOSE["services"].items() if name not in WORKERS}
JOBS = {"schema", "namespace"}


def test_only_temporal_and_its_ui_are_published_and_only_on_loopback():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published.keys() == {"temporal", "ui"}
    assert all(port.startswith("127.0.0.1:") for ports in published.values() for port in ports)
    assert not any("network_mode" in service for service in SERVICES.values())


def test_data_is_in_a_named_volume_and_our_files_are_mounted_read_only():
    assert SERVICES["postgres"]["volumes"] == ["postgres-data:/var/lib/postgresql/data"]
    assert "postgres-data" in COMPOSE["volumes"]
    for name in SERVICES.keys() - {"postgres"}:
        for mount in SERVICES[name].get("volumes", ()):
            source, _, mode = mount.split(":")
            assert (TOP / source).exists() and mode == "ro"


def test_each_service_waits_until_the_one_before_it_is_ready():
    order = ["postgres", "schema", "temporal", "namespace", "ui"]
    assert list(SERVICES) == order
    for before, name in pairwise(order):
        condition = "service_completed_successfully" if before in JOBS else "service_healthy"
        assert SERVICES[name]["depends_on"] == {before: {"condition": condition}}
    assert all("healthcheck" in SERVICES[name] for name in SERVICES.keys() - JOBS)


def test_images_are_pinned_and_the_schema_matches_the_server():
    tags = {name: service["image"].partition(":")[2] for name, service in SERVICES.items()}
    assert all(re.search(r"\d", tag) for tag in tags.values())
    assert tags["schema"] == tags["temporal"]


@pytest.mark.parametrize("job", sorted(JOBS))
def test_a_jobs_script_is_mounted_and_parses(job):
    folder, inside, _ = SERVICES[job]["volumes"][0].split(":")
    script = TOP / folder / Path(SERVICES[job]["command"][0]).relative_to(inside)
    subprocess.run(["sh", "-n", script], check=True)


def test_each_role_has_a_worker_with_a_home_of_its_own_and_no_other_gets_its_keys():
    assert {name: service["command"][-1] for name, service in WORKERS.items()} == {
        role: role for role in WorkerRole
    }
    assert len({service["volumes"][0] for service in WORKERS.values()}) == len(WORKERS)
    secrets = {
        name: each["path"] for name, service in WORKERS.items() for each in service.get("env_file", ())
    }
    assert secrets == {"control": "control.env", "connector": "connector.env"}
    assert set(secrets.values()) <= set((TOP / ".gitignore").read_text().split())
    assert not any("ports" in service or service.get("privileged") for service in WORKERS.values())
