"""The bundled feature plugins. They import only the public plugin API of `bayesfilter`.

A plugin's `__version__` is an integer. Increment it whenever its tokens change; installations then rebuild their
models automatically. The first line of its docstring is the summary that `bayesfilter plugins` prints.
A `site` in tokens and in the plugin API is a registered domain.
"""
