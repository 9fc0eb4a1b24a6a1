"""Whether the service runs, and where."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from idkmesh.execution.run_folder import RunFolder
from idkmesh.service.installation import Installation
from idkmesh.store.disk_space import full_disk
from idkmesh.store.home import Home
from idkmesh.workers.embedded.service_info import ServiceInfo, running, service_log

if TYPE_CHECKING:
    from idkmesh.domain.cluster import Cluster
    from idkmesh.store.ledger import Ledger


def status_of(installation: Installation) -> dict[str, Any]:
    service, ledger = running(installation.home), installation.ledger
    faults = list(service_faults(installation.home, installation.ledger, service)) if service else []
    if reason := full_disk(installation.home.root):
        faults.append(reason)
    return {
        "running": service is not None,
        "faults": faults,
        "outdated": service is not None and service.is_outdated,
        "pid": service and service.keeper.pid,
        "temporal": _temporal(installation.cluster, service),
        "workers": [{"pid": worker.pid} for worker in service.workers] if service else [],
        "web": service and service.web,
        "home": str(installation.home.root),
        "log": str(service_log(installation.home)),
        "draining": ledger.is_draining(),
        "open": len(ledger.open_ids(with_children=False)),
        "at_work": len(ledger.open_ids(holding_a_slot=True)),
    }


def service_faults(home: Home, ledger: "Ledger", service: ServiceInfo) -> Iterator[str]:
    """Why a running service is not healthy. Each message also says what happens next."""
    if not service.is_supervised:
        yield "The service supervisor is frozen, so no part is restarted. Run `idkmesh up`."
    names = dict.fromkeys(service.workers, "worker")
    if service.temporal:
        names[service.temporal.process] = "temporal"
    stopped = {names.get(part, "fork server") for part in service.parts if part.is_stopped()}
    for name in sorted({*service.silent, *stopped}):
        yield (
            f"The service's {name} process does not answer. It is restarted if that lasts; "
            f"see {service_log(home)}."
        )
    for name in ledger.open_ids(holding_a_slot=True):
        run = ledger.get(name).live_run
        if run and RunFolder(home.run_folder(run.dispatch.id)).is_unresponsive():
            yield f"The supervisor of {run.id} does not answer. It is resumed or replaced if that lasts."


def _temporal(cluster: "Cluster | None", service: ServiceInfo | None) -> dict[str, Any] | None:
    if cluster:
        return {
            "address": cluster.address or os.environ.get("TEMPORAL_ADDRESS"),
            "ui": cluster.ui,
            "pid": None,
        }
    own = service.temporal if service else None
    return {"address": own.address, "ui": own.ui, "pid": own.process.pid} if own else None


def workflow_url(installation: Installation, delegation_id: str) -> str | None:
    """The delegation in Temporal's Web UI."""
    cluster = installation.cluster
    temporal = _temporal(cluster, running(installation.home))
    namespace = (cluster.namespace or os.environ.get("TEMPORAL_NAMESPACE") if cluster else None) or "default"
    ui = temporal["ui"] if temporal else None
    return f"{ui.rstrip('/')}/namespaces/{namespace}/workflows/{delegation_id}" if ui else None
