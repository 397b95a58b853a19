"""The `serve` daemon: one subpackage per kind of process, and the modules that several of them share."""
