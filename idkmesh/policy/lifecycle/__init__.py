"""The delegation process: each function weighs one input and adds its events to a journal.

Each first checks that the delegation stands where it applies, so a repeated or late call adds nothing.
"""
