"""Builds the scrubber's lexicon of names, places and ordinary words. Run it after a change in this folder:

    uv run --no-project --with-requirements lexicon/requirements.txt python -m lexicon

The data comes from the packages in `requirements.txt`, which take 500 MB. The result takes 5 MB and is kept
in the repository, so that an install needs none of them. NOTICE credits them, and
`tracetap_capture.scrub.names.lexicon` explains the letter that each word gets.
"""
