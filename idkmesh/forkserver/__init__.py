"""The fork server: a process that has idkmesh imported, and forks to run commands for other processes.

Importing the modules takes longer than most commands do. The fork server only saves time: a command that
cannot reach it runs by itself.
"""
