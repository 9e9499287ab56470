"""One module a command: its docstring is its help, FLAGS its flags, and `run` does the work.

A command imports what is slow to import inside `run`, after its flags have been checked.
"""
