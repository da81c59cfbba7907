"""The proxy's care of its recorder: starting it, watching it, and reporting on both."""
