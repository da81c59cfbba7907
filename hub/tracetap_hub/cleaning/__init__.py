"""From any input to a clean stream of records, with a count of what each step did.

`cleaner` holds the steps that need only one record. `runners` spreads them over processes or over Spark and
sorts what comes out. `selection` then does what needs the order: duplicates, conversations, bots, samples.
"""
