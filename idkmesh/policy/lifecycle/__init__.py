"""The lifecycle of a delegation: each function handles one input and adds the resulting events to a journal.

Each function first checks the delegation's state, so a repeated or late call adds nothing.
"""
