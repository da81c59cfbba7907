"""Why one request was slow, from its record and those around it. Needs only the base install."""
