"""The directory of snapshots of the counts. A snapshot is a cache: the training store can always reproduce it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bayesfilter.errors import InputError, StateError, TemporaryError
from bayesfilter.features.schema import FeatureSchema
from bayesfilter.model.counts import Counts
from bayesfilter.store.files import ensure_directory, find_temporary_files, set_owner_from_parent, write_atomically
from bayesfilter.store.training.snapshot_format import SnapshotReader, write_snapshot

_SUFFIX = ".snapshot"
_TIME_FORMAT = "%Y%m%dT%H%M%S.%fZ"


@dataclass(frozen=True)
class Snapshot:
    """One snapshot file. Reading it raises StateError if it is unreadable, damaged or in a newer format."""

    path: Path

    @property
    def name(self) -> str:
        """The file name without its suffix: TIMESTAMP-KIND."""
        return self.path.name.removesuffix(_SUFFIX)

    @property
    def kind(self) -> str:
        """`auto`, `saved` or `undo`."""
        return self.name.rpartition("-")[2]

    @property
    def nonce(self) -> str:
        """The nonce of the last commit that the counts include."""
        return str(self.read_header()["token"])

    @property
    def sequence(self) -> int:
        """The position in the order of saving, independent of the clock. 0 if the file is damaged or has none."""
        try:
            return int(self.read_header()["sequence"])
        except StateError:
            return 0

    @property
    def feature_schema(self) -> FeatureSchema:
        """The feature schema of the counts."""
        header = self.read_header()
        return FeatureSchema.from_json(header["recipe"], header["parser"])

    @property
    def has_personal_counts(self) -> bool:
        """Whether `load` returns the users' counts too."""
        return self.read_header()["personal"] is not None

    def read_header(self) -> dict[str, Any]:
        """Return the header, with the keys that `snapshot_format` defines."""
        try:
            with self.path.open("rb") as file:
                return self._require_header(SnapshotReader(file))
        except OSError as error:
            raise StateError(f"snapshot {self.name} cannot be read: {error.strerror}") from error

    def load(self) -> Counts:
        """Return the counts, after verifying the checksum."""
        try:
            with self.path.open("rb") as file:
                reader = SnapshotReader(file)
                return reader.read_counts(self._require_header(reader))
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise StateError(f"snapshot {self.name} is damaged: {error}") from error

    def _require_header(self, reader: SnapshotReader) -> dict[str, Any]:
        header = reader.read_header()
        if header is None:
            raise StateError(f"snapshot {self.name} is damaged, or from a newer bayesfilter")
        return header


class SnapshotDirectory:
    """The snapshots in `state_dir`. Each kind is rotated separately, so that one kind cannot displace another."""

    def __init__(self, state_dir: Path, max_count_per_kind: int) -> None:
        self._directory = state_dir / "snapshots"
        self._max_count_per_kind = max_count_per_kind

    def list_newest_first(self) -> list[Snapshot]:
        """Return all snapshots, in reverse order of saving."""
        snapshots = [Snapshot(path) for path in self._directory.glob(f"*{_SUFFIX}")]
        return sorted(snapshots, key=lambda snapshot: (snapshot.sequence, snapshot.name), reverse=True)

    def get_by_name(self, name: str) -> Snapshot:
        """Return the snapshot `name`, ignoring any directory and suffix in it. Raises InputError if there is none."""
        base_name = Path(name).name.removesuffix(_SUFFIX)
        for snapshot in self.list_newest_first():
            if snapshot.name == base_name:
                return snapshot
        raise InputError(f"there is no snapshot {name!r}; `bayesfilter snapshot list` shows their names")

    def save(self, counts: Counts, feature_schema: FeatureSchema | None, nonce: str, kind: str) -> Snapshot:
        """Write and return a snapshot of `counts` and `feature_schema`, and rotate the snapshots of its `kind`.

        `nonce` identifies the last commit that `counts` include. Raises TemporaryError if the file cannot be written.
        """
        path = ensure_directory(self._directory) / f"{datetime.now(UTC):{_TIME_FORMAT}}-{kind}{_SUFFIX}"
        sequence = 1 + max((snapshot.sequence for snapshot in self.list_newest_first()), default=0)
        _write_file(path, counts, feature_schema, nonce, sequence)
        same_kind = [snapshot for snapshot in self.list_newest_first() if snapshot.kind == kind]
        for expired_snapshot in same_kind[self._max_count_per_kind :]:
            expired_snapshot.path.unlink(missing_ok=True)
        return Snapshot(path)

    def rewrite(self, snapshot: Snapshot, counts: Counts) -> None:
        """Replace the counts in `snapshot` with `counts`. Raises TemporaryError if the file cannot be written."""
        _write_file(snapshot.path, counts, snapshot.feature_schema, snapshot.nonce, snapshot.sequence)

    def remove_orphaned_files(self) -> None:
        """Delete the temporary files of processes that died while writing a snapshot."""
        for path in find_temporary_files(self._directory).orphaned:
            path.unlink(missing_ok=True)


def _write_file(path: Path, counts: Counts, feature_schema: FeatureSchema | None, nonce: str, sequence: int) -> None:
    try:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            set_owner_from_parent(temporary_path)
            write_snapshot(file, counts, feature_schema, nonce, sequence)
    except OSError as error:
        raise TemporaryError(f"{path} cannot be written: {error.strerror}") from error
