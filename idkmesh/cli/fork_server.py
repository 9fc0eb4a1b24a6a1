"""The fork server's entry point. It preloads the modules that forked commands and run supervisors need."""

from importlib import import_module

from idkmesh.forkserver.server import serve
from idkmesh.store.home import Home

_FIRST_TASK_SECONDS = 1
_LIBRARIES = ("markdown_it", "pathspec", "rich.table", "sqlalchemy.dialects.sqlite")
_OWN_MODULES = """
    cli.follow cli.present connectors.command connectors.presets.driver connectors.registry execution.supervisor
    service.admin.environment service.admin.status service.delegations.approving service.delegations.attachments
    service.delegations.decisions service.delegations.logs service.delegations.merges service.delegations.named_files
    service.delegations.preview service.delegations.submit store.deployment store.ledger store.summaries
    execution.workspaces workers.temporal
""".split()  # noqa: SIM905


def _preload() -> None:
    from pydantic import BaseModel
    from rich.emoji import Emoji

    from idkmesh.cli.main import COMMANDS, parser_for
    from idkmesh.domain.entry import event_reader

    for name in (*_LIBRARIES, *(f"idkmesh.{name}" for name in _OWN_MODULES)):
        import_module(name)
    for name in COMMANDS:
        # Typer builds an option's validator at its first use, so parse an empty command line.
        parser_for(name).commands[name].make_context(name, [], resilient_parsing=True)
    models = BaseModel.__subclasses__()
    for model in models:
        models += model.__subclasses__()
        model.model_rebuild(raise_errors=False)
    event_reader()
    Emoji.replace("")  # Loads a large table, which the first formatted line would otherwise load.


def serve_beside_first_task() -> None:
    """Serve in a process that already has the worker's modules, and load the rest once a first task is under way."""
    serve(Home.from_environment().root, _preload, load_after_seconds=_FIRST_TASK_SECONDS)


if __name__ == "__main__":
    serve(Home.from_environment().root, _preload)
