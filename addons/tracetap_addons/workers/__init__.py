"""`--workers`: more proxy processes that accept from the main process's listening sockets.

A worker serves requests just as the main process does, and sends it the captures and the counts. So there is
still one recorder, one set of metrics and one tail.
"""
