"""Load on a real server, from records.

Two processes share the work. The sender (`sender`) only writes bytes at their deadlines and notes when
bytes come back. The command's own process (`runner`) prepares requests ahead of their time and turns
replies into records. This module imports nothing, so that the sender starts light.
"""
