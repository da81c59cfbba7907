"""From an exchange to a record: schema, settings, dialects, scrubber and engine adapters."""
