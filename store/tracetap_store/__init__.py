"""Records at rest: segments, folders, buckets and public trace formats, and the ways to read them."""
