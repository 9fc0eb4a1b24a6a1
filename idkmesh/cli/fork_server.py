"""The fork server's entry point. It preloads the modules that forked commands and run supervisors need."""

from importlib import import_module

from idkmesh.forkserver.server import serve
from idkmesh.store.home import Home

_LIBRARIES = ("markdown_it", "pathspec", "rich.emoji", "rich.table", "sqlalchemy.dialects.sqlite")
_OWN_MODULES = """
    cli.follow cli.present connectors.command connectors.presets.driver connectors.registry execution.supervisor
    service.admin.environment service.admin.status service.delegations.approving service.delegations.attachments
    service.delegations.decisions service.delegations.logs service.delegations.merges service.delegations.named_files
    service.delegations.preview service.delegations.submit store.deployment store.ledger store.listing workers.temporal
""".split()  # noqa: SIM905


def _preload() -> None:
    from typer.main import get_command

    from idkmesh.cli.main import build_app
    from idkmesh.domain.entry import event_reader
    from idkmesh.domain.model import Model

    for name in (*_LIBRARIES, *(f"idkmesh.{name}" for name in _OWN_MODULES)):
        import_module(name)
    get_command(build_app())
    models: list[type[Model]] = [Model]
    for model in models:
        models += model.__subclasses__()
        model.model_rebuild(raise_errors=False)
    event_reader()


if __name__ == "__main__":
    serve(Home.from_environment().root, _preload)
