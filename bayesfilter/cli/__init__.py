"""The command line's entry point: parse the arguments, call the command's handler and map errors to exit statuses."""

import gc
import os
import signal
import sys

from bayesfilter.cli.output import print_warning
from bayesfilter.cli.parser import build_parser
from bayesfilter.cli.startup import pause_gc
from bayesfilter.errors import BayesfilterError


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # BLAS threads are unused, and slow down numpy's import
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # plugin discovery reads every package's metadata
    with pause_gc():
        parser = build_parser()
    arguments = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(20_000)  # scoring creates no reference cycles, so frequent collections are wasted
    try:
        exit_status = arguments.handler(arguments)
        sys.stdout.flush()
    except BayesfilterError as error:
        for line in str(error).split("\n"):
            print_warning(line)
        exit_status = error.exit_status
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        print_warning(str(error))
        exit_status = os.EX_IOERR
    except KeyboardInterrupt:
        exit_status = 128 + signal.SIGINT
    sys.exit(exit_status)
