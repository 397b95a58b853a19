"""The supervisor process, which owns the listening sockets and starts, monitors and restarts the others."""
