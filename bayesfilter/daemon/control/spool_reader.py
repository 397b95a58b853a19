"""Trains on the files in the spool. A file is deleted only after its example is committed, so a crash repeats it.

An error that is specific to one file marks that file as refused. An error of the installation, such as a full disk,
leaves all files pending.
"""

from contextlib import suppress
from itertools import groupby
from pathlib import Path
from threading import Event
from typing import NamedTuple

from xxhash import xxh32_intdigest

from bayesfilter.daemon.control.training_log import log_training
from bayesfilter.daemon.status import ProcessStatus
from bayesfilter.errors import BayesfilterError, InputError
from bayesfilter.features.hashing import MAX_BATCH_SIZE
from bayesfilter.installation import Installation
from bayesfilter.log import get_logger
from bayesfilter.mail.message import Message
from bayesfilter.store import spool
from bayesfilter.store.files import lock_directory
from bayesfilter.training.service import TrainingService

_MAX_BATCH_BYTES = 8 * 1024 * 1024
_MAX_NAME_PREFIX_BYTES = 200  # leaves space for the suffix within the file system's limit, which is in bytes
_NO_FILE_HASH = 0


class _SpoolFile(NamedTuple):
    path: Path
    label: int
    labeler: str
    content: bytes


class SpoolReader:
    """Trains on spool files in batches, oldest first."""

    def __init__(self, installation: Installation, status: ProcessStatus) -> None:
        self._settings = installation.settings
        self._training = TrainingService(installation)
        self._status = status

    def process_directory(self, spool_directory: Path, stop_requested: Event) -> None:
        """Train on the pending files in `spool_directory`, until none is left or `stop_requested` is set.

        Raises BayesfilterError or OSError for an error that is not specific to one file.
        """
        status = self._status
        # There are two readers during a reload, and the order of examples matters.
        with lock_directory(spool_directory):
            # After a hang or crash, files are processed singly, so that a second fault identifies its cause.
            max_batch_files = 1 if status.has_faulted else MAX_BATCH_SIZE
            faulty_file_hash = status.spool_file_hash if status.has_faulted else _NO_FILE_HASH
            batch: list[_SpoolFile] = []
            for _, path in spool.list_pending_files(spool_directory):
                if stop_requested.is_set():
                    return
                try:
                    if _hash_path(path) == faulty_file_hash:
                        raise InputError("it makes a plugin hang or crash")
                    label, labeler, content = spool.read_example(path, self._settings)
                    batch.append(_SpoolFile(path, label, labeler, content))
                except Exception as error:
                    _refuse_file(path, error)
                if len(batch) == max_batch_files or sum(len(file.content) for file in batch) > _MAX_BATCH_BYTES:
                    self._train_batch(batch)
                    batch = []
            self._train_batch(batch)
            status.has_faulted = False
            status.spool_file_hash = _NO_FILE_HASH

    def _train_batch(self, batch: list[_SpoolFile]) -> None:
        is_isolated = len(batch) == 1 and self._status.has_faulted
        self._status.spool_file_hash = _hash_path(batch[0].path) if is_isolated else _NO_FILE_HASH
        try:
            for (label, labeler), files in groupby(batch, lambda file: (file.label, file.labeler)):
                self._train_files(list(files), label, labeler)
        finally:
            self._status.spool_file_hash = _NO_FILE_HASH

    def _train_files(self, files: list[_SpoolFile], label: int, labeler: str) -> None:
        """Train on `files` and delete them. After a file-specific error, retry each singly to find the cause."""
        try:
            result = self._training.train_feedback([Message(file.content) for file in files], label, labeler)
        except Exception as error:
            is_installation_error = isinstance(error, BayesfilterError | OSError) and not isinstance(error, InputError)
            if is_installation_error:
                raise
            if len(files) == 1:
                _refuse_file(files[0].path, error)
            else:
                for file in files:
                    self._train_files([file], label, labeler)
            return
        log_training(label, labeler, result)
        for file in files:
            file.path.unlink(missing_ok=True)


def _hash_path(path: Path) -> int:
    return xxh32_intdigest(bytes(path)) + 1  # never _NO_FILE_HASH


def _refuse_file(path: Path, error: Exception) -> None:
    """Log `error`, and rename `path` so that it is not read again."""
    get_logger().error("lesson_refused", file=path.name, problem=str(error), exc_info=not isinstance(error, InputError))
    name_prefix = path.name.encode(errors="replace")[:_MAX_NAME_PREFIX_BYTES].decode(errors="ignore")
    with suppress(OSError):
        path.rename(path.with_name(name_prefix + spool.REFUSED_SUFFIX))
