"""From an exchange to a record: dialects, engines, scrubbing, settings and the recorder."""
