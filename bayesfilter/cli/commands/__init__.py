"""One module per command, or per group of related commands, with its arguments and its handlers.

Each module has `register_commands(commands)`. A handler takes the parsed arguments and returns the exit status, or None
for success. Every invocation imports all of these modules, so a handler imports the libraries and the rest of the
package itself, under `pause_gc`: `--help` and usage errors load none of them, and a command loads only its own.
"""
