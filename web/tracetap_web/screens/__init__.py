"""One module for each screen. Each has a Flask blueprint called `routes`."""
