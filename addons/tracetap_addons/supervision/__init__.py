"""Starting the recorder process, feeding it, restarting it, and the metrics about that."""
