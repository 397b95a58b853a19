"""The `snapshot` group: `save`, `list` and `restore`."""

from argparse import Namespace

from bayesfilter.cli.arguments import Subcommands, add_command, add_command_group
from bayesfilter.cli.output import format_local_time, print_json, print_table
from bayesfilter.cli.startup import open_installation, pause_gc


def register_commands(commands: Subcommands) -> None:
    """Add the `snapshot` group to `commands`."""
    subcommands = add_command_group(commands, "snapshot", "save the model, or restore an earlier one")
    add_command(subcommands, "save", _save_snapshot, "save a snapshot, and print its name")
    add_command(subcommands, "list", _list_snapshots, "list the snapshots, newest first", has_json=True)
    parser = add_command(subcommands, "restore", _restore_snapshot, "restore a snapshot's training examples and scores")
    parser.add_argument("name", nargs="?", metavar="NAME", help="default: the last one that you saved")


def _save_snapshot(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.training.recovery import RecoveryService

    installation = open_installation(arguments)
    print(RecoveryService(installation).save_snapshot().name)


def _list_snapshots(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.training.recovery import RecoveryService

    installation = open_installation(arguments)
    rows = []
    for snapshot, last_change_at in RecoveryService(installation).list_snapshots():
        ham_count, spam_count = snapshot.read_header()["lessons"]
        if arguments.json:
            example_counts = {"spam": spam_count, "ham": ham_count}
            print_json({"name": snapshot.name, "last_change": last_change_at, "lessons": example_counts})
        else:
            rows.append((snapshot.name, format_local_time(last_change_at), spam_count, ham_count))
    if not arguments.json:
        print_table(("NAME", "LAST CHANGE", "SPAM", "HAM"), rows)


def _restore_snapshot(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.training.recovery import RecoveryService

    installation = open_installation(arguments)
    restored_name, undo_name = RecoveryService(installation).restore_snapshot(arguments.name)
    print(f"restored {restored_name}\nto undo this: bayesfilter snapshot restore {undo_name}")
