"""Questions about traffic that happened, and the tables, figures and pages that show the answers."""
