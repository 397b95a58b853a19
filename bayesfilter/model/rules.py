"""Allow and block rules, and how they are matched against a message's senders."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from bayesfilter.errors import UsageError
from bayesfilter.mail.addresses import normalize_address
from bayesfilter.mail.sender import Sender
from bayesfilter.model.contributions import Contribution, ContributionKind
from bayesfilter.users import OPERATOR

RULE_LOG_ODDS = 500.0  # Outweighs every other contribution except GTUBE.
_MAX_DOMAIN_LABEL_COUNT = 10
_FORBIDDEN_LOCAL_PART_CHARACTERS = frozenset("*@, \t\r\n")


class Rule(NamedTuple):
    """An allow or block rule of one user, or of the operator for all users."""

    pattern: str
    """An address, or `@domain` for that domain and its subdomains."""
    action: Literal["allow", "block"]
    user: str = OPERATOR
    unauthenticated: bool = False
    """Whether an allow rule also matches a sender that is not authenticated."""
    added_at: float = 0.0

    @property
    def scope(self) -> str:
        """The mail that the rule can match, for display."""
        return "all mail" if self.action == "block" or self.unauthenticated else "authenticated mail"

    def to_contribution(self) -> Contribution:
        """Return what the rule adds to the score of a message that it matches."""
        log_odds = RULE_LOG_ODDS if self.action == "block" else -RULE_LOG_ODDS
        return Contribution(ContributionKind.RULE, f"({self})", log_odds)

    def __str__(self) -> str:
        return f"{self.action} {self.pattern}" + (f" for {self.user}" if self.user else "")


def parse_pattern(text: str) -> str:
    """Return the rule pattern for `text`: `Ann <ann@example.org>`, `@example.org`, `*@example.org` or `example.org`.

    Raises UsageError if it is neither an address nor a domain.
    """
    bare_text = text.rpartition("<")[2].strip().removesuffix(">").removeprefix("mailto:").removeprefix("*@")
    local_part, _, domain = bare_text.rpartition("@")
    address = normalize_address(f"{local_part or 'x'}@{domain}")  # A domain is normalized with a dummy local part.
    labels = address.rpartition("@")[2].split(".")
    is_valid_domain = all(label.replace("-", "").replace("_", "").isalnum() for label in labels)
    if not is_valid_domain or not _FORBIDDEN_LOCAL_PART_CHARACTERS.isdisjoint(local_part):
        raise UsageError(f"{text!r} is neither an ADDRESS nor an @DOMAIN")
    if not local_part and len(labels) == 1 and not bare_text.startswith("@"):
        raise UsageError(f"{text!r} has no domain; for a whole top-level domain, write @{labels[0]}")
    return address if local_part else address.removeprefix("x")


def _iter_patterns(address: str) -> Iterator[str]:
    """Yield the patterns that match `address`, the most specific first."""
    local_part, _, domain = address.rpartition("@")
    yield address
    yield f"{local_part.partition('+')[0] or local_part}@{domain}"
    labels = domain.split(".")[-_MAX_DOMAIN_LABEL_COUNT:]
    for start in range(len(labels)):
        yield "@" + ".".join(labels[start:])


class Rules:
    """All of an installation's rules, and the aliases through which each user is known to receive mail."""

    def __init__(self, rules: Iterable[Rule] = (), aliases: Iterable[Sequence[str]] = ()) -> None:
        """`aliases` has (alias, user) pairs."""
        self.by_user: dict[str, dict[str, Rule]] = {}
        for rule in rules:
            self.by_user.setdefault(rule.user, {})[rule.pattern] = rule
        self.users_by_alias: dict[str, list[str]] = {}
        for alias, user in aliases:
            self.users_by_alias.setdefault(alias, []).append(user)

    def match(self, users: Sequence[str], sender: Sender, envelope_sender: str) -> Rule | None:
        """Return the first rule that matches, or None.

        The rules of `users` precede the operator's. For each owner, the From address in `sender` precedes
        `envelope_sender`, which only block rules can match.
        """
        for owner in (*users, OPERATOR):
            rules_by_pattern = self.by_user.get(owner)
            if not rules_by_pattern:
                continue
            for pattern in _iter_patterns(sender.address):
                rule = rules_by_pattern.get(pattern)
                if rule and (rule.action == "block" or rule.unauthenticated or sender.is_authenticated):
                    return rule
            for pattern in _iter_patterns(normalize_address(envelope_sender)):
                rule = rules_by_pattern.get(pattern)
                if rule and rule.action == "block":
                    return rule
        return None
