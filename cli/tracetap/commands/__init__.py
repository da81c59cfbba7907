"""One module a command. Each parses its arguments, calls the library and prints."""
