"""Stored records: segments, folders, buckets and public trace formats, and the code that reads them."""
