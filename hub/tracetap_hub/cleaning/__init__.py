"""Cleaning records for a dataset, and counting what each step did.

1. `cleaner` runs the steps that need only one record. It gives a line to store and a row of facts.
2. `selection` decides from the facts alone which records stay: duplicates, sessions, bots and samples.
3. `timeline` gives the lines that stay their session, order and offset.

`local` runs these steps with worker processes and DuckDB, and `spark` runs them on Spark's executors.
"""
