"""What a prefix cache did, what it could do, and why the two differ: from hashes alone."""
