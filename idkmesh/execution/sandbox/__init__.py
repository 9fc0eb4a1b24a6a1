"""Runs untrusted commands in isolation: agents, setup and checks."""

from idkmesh.execution.proxy.streams import short_socket_path
from idkmesh.execution.sandbox.choose import working_sandbox
from idkmesh.execution.sandbox.files import read_untrusted_file, remove_tree
from idkmesh.execution.sandbox.launch import Exit, Launch, Limits, Network, Sandbox, Service
from idkmesh.execution.sandbox.toolchains import paths_needed_by_program

__all__ = [
    "Exit",
    "Launch",
    "Limits",
    "Network",
    "Sandbox",
    "Service",
    "paths_needed_by_program",
    "read_untrusted_file",
    "remove_tree",
    "short_socket_path",
    "working_sandbox",
]
