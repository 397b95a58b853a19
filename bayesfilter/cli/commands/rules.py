"""`allow`, `block` and `rules`: manage sender rules."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any, Literal

from bayesfilter.cli.arguments import Subcommands, add_command, add_command_group, add_user_argument
from bayesfilter.cli.output import format_local_time, print_json, print_table, print_warning
from bayesfilter.cli.startup import open_installation, pause_gc
from bayesfilter.errors import InputError
from bayesfilter.log import escape_unprintable

if TYPE_CHECKING:
    from bayesfilter.installation import Installation
    from bayesfilter.model.rules import Rule


def register_commands(commands: Subcommands) -> None:
    """Add `allow`, `block` and the `rules` group to `commands`."""
    allow_parser = add_command(
        commands, "allow", _allow_senders, "never classify a sender's authenticated mail as spam"
    )
    allow_parser.add_argument(
        "--unauthenticated", action="store_true", help="also unauthenticated mail, although anyone can forge From"
    )
    block_parser = add_command(commands, "block", _block_senders, "always classify a sender's mail as spam")
    subcommands = add_command_group(commands, "rules", "list or remove allow and block rules")
    list_parser = add_command(subcommands, "list", _list_rules, "list the rules", has_json=True)
    add_user_argument(list_parser, "only this user's rules")
    remove_parser = add_command(subcommands, "remove", _remove_rules, "remove a rule")
    for parser in (allow_parser, block_parser, remove_parser):
        parser.add_argument("senders", nargs="+", metavar="ADDRESS|@DOMAIN")
        add_user_argument(parser, "for this recipient (default: all users)")


def _allow_senders(arguments: Namespace) -> None:
    installation = open_installation(arguments)
    _add_rules(arguments, installation, "allow", unauthenticated=arguments.unauthenticated)
    if not (arguments.unauthenticated or installation.settings.authserv_ids):
        print_warning("this has no effect yet: it applies only to authenticated mail, and authserv_ids is empty.")
        print_warning("set authserv_ids (`bayesfilter doctor` finds them), or add --unauthenticated to trust any From.")


def _block_senders(arguments: Namespace) -> None:
    _add_rules(arguments, open_installation(arguments), "block", unauthenticated=False)


def _add_rules(
    arguments: Namespace, installation: Installation, action: Literal["allow", "block"], *, unauthenticated: bool
) -> None:
    from bayesfilter.model.rules import Rule, parse_pattern
    from bayesfilter.training.senders import SenderService
    from bayesfilter.users import resolve_labeler

    user = resolve_labeler(arguments.user, installation.settings)
    rules = [Rule(parse_pattern(sender), action, user, unauthenticated) for sender in arguments.senders]
    SenderService(installation).add_rules(rules)
    for rule in rules:
        print(escape_unprintable(str(rule)))


def _remove_rules(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.model.rules import parse_pattern
        from bayesfilter.training.senders import SenderService
        from bayesfilter.users import resolve_labeler

    installation = open_installation(arguments)
    user = resolve_labeler(arguments.user, installation.settings)
    patterns = [parse_pattern(sender) for sender in arguments.senders]
    removed_patterns = SenderService(installation).remove_rules(patterns, user)
    print(f"{len(removed_patterns)} removed")
    missing_patterns = [pattern for pattern in patterns if pattern not in removed_patterns]
    if missing_patterns:
        owner = user or "the installation"
        raise InputError(f"{owner} has no rule for {', '.join(missing_patterns)}; see `bayesfilter rules list`")


def _list_rules(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.training.senders import SenderService
        from bayesfilter.users import resolve_labeler

    installation = open_installation(arguments)
    user = None if arguments.user is None else resolve_labeler(arguments.user, installation.settings)
    rules = SenderService(installation).list_rules(user)
    if arguments.json:
        for rule in rules:
            print_json(_serialize_rule(rule))
        return
    rows = [
        (rule.action, rule.pattern, rule.user or "all users", rule.scope, format_local_time(rule.added_at))
        for rule in rules
    ]
    print_table(("RULE", "SENDER", "FOR", "APPLIES TO", "ADDED"), rows)


def _serialize_rule(rule: Rule) -> dict[str, Any]:
    return {
        "pattern": rule.pattern,
        "action": rule.action,
        "user": rule.user or None,
        "unauthenticated": rule.unauthenticated,
        "added_at": rule.added_at,
    }
