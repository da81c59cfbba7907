"""Where records go, and reading them back."""
