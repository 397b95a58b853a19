"""Every setting, with its default, validation and description. config/bayesfilter.toml is generated from these."""

import os
import socket
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    PrivateAttr,
    SecretStr,
    field_validator,
    model_validator,
)

from bayesfilter.config.values import (
    Age,
    AnyCase,
    CommaSeparated,
    Duration,
    Endpoint,
    LocalPath,
    Probability,
    Size,
)

SERVICE_STATE_DIR = Path("/var/lib/bayesfilter")
SERVICE_SPOOL_DIR = Path("/var/spool/bayesfilter")
_MIN_PASSWORD_CHARS = 12
_EXAMPLE_PASSWORD = "put your own here"
DEFAULT_MILTER = "127.0.0.1:10027"

Network = Annotated[IPv4Network | IPv6Network, PlainValidator(lambda value: ip_network(str(value), False))]


def _get_default_state_dir() -> Path:
    if SERVICE_STATE_DIR.is_dir():
        return SERVICE_STATE_DIR
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "bayesfilter")


def _define_setting(
    default: Any, description: str, *, example: Any = None, section: str = "", **constraints: Any
) -> Any:
    """Return a pydantic field. In the sample file, `example` replaces the default and `section` adds a heading."""
    default_argument = {"default_factory" if callable(default) else "default": default}
    metadata = {"example": example, "section": section}
    return Field(**default_argument, description=description, json_schema_extra=metadata, **constraints)


class ModelSettings(BaseModel):
    """The settings in the [model] table."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    form: Annotated[Literal["weighted", "bernoulli", "multinomial"], AnyCase] = _define_setting(
        "weighted",
        'In the "weighted" form, a training example is weighted by the prediction error on it. "bernoulli" and '
        '"multinomial" are the textbook forms, which make more mistakes. Run `bayesfilter rebuild` after a change.',
    )
    smoothing: float = _define_setting(1.0, "In the textbook forms, the pseudocount added to every token.", gt=0)
    prior: Annotated[Annotated[float, Field(gt=0, lt=1)] | Literal["learnt"], AnyCase] = _define_setting(
        0.5,
        'The prior probability of spam, or "learnt" for the proportion of spam among the training examples. '
        "Feedback is a biased sample of the mail, so the default is 0.5.",
    )
    minimum_lessons: int = _define_setting(
        25, "Training examples required in each class before mail is classified.", ge=1
    )


class Settings(BaseModel):
    """All settings of an installation."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True, hide_input_in_errors=True
    )

    listen: Endpoint = _define_setting(
        "127.0.0.1:10025",
        'The address for incoming mail: HOST:PORT, "[IPv6]:PORT" or a socket\'s path.',
        section="Relay",
    )
    relay: Endpoint = _define_setting("127.0.0.1:10026", "The address of the next hop, to which mail is relayed.")
    milter: Endpoint | None = _define_setting(
        None,
        "The milter's listening address. Off by default. If set, the SMTP relay runs only if listen is set too.",
        example=DEFAULT_MILTER,
    )
    lmtp: bool = _define_setting(False, "Use LMTP instead of SMTP, both to clients and to the next hop.")
    hostname: str = _define_setting(
        socket.gethostname, "The name in SMTP greetings; by default the host name.", example="mx.example.org",
        pattern=r"^[!-~]+$",
    )  # fmt: skip
    trusted_networks: Annotated[list[Network], CommaSeparated] = _define_setting(
        ["127.0.0.0/8", "::1/128"], "Clients that may relay to any recipient, and use XFORWARD."
    )
    domains: Annotated[list[Annotated[str, AnyCase]], CommaSeparated] = _define_setting(
        [],
        "The local domains. Untrusted clients may send only to these, and are refused if the list is empty. "
        "Digests are sent only to these domains.",
    )
    authserv_ids: Annotated[list[Annotated[str, AnyCase]], CommaSeparated] = _define_setting(
        [],
        "The authserv-ids in the Authentication-Results headers of your own DKIM, SPF and DMARC checks. Headers with "
        "any other id are ignored. `bayesfilter doctor` finds them.",
    )
    authserv_removes_all: bool = _define_setting(
        False,
        "Every incoming Authentication-Results field with one of authserv_ids is removed before this filter, as by "
        "OpenDKIM's `RemoveARAll yes`. Otherwise a pass is trusted only in a field that has a DKIM result.",
    )
    workers: int = _define_setting(
        lambda: min(4, len(os.sched_getaffinity(0))),
        "Worker processes for the daemon and for bulk commands; by default one for each core, up to 4.",
        example=4, ge=1, le=64,
    )  # fmt: skip

    trial: bool = _define_setting(
        False, "Run beside another filter: only add X-Bayesfilter, and never quarantine or reject.", section="Policy"
    )
    unsure_above: Probability = _define_setting(0.5, "At or above this probability, the verdict is unsure.")
    spam_above: Probability = _define_setting(0.9, "At or above this probability, mail is tagged as spam.")
    quarantine_above: Probability | None = _define_setting(
        None, "At or above this probability, mail is quarantined instead of delivered. Off by default.", example=0.99
    )
    reject_above: Probability | None = _define_setting(
        None,
        "At or above this probability, mail is refused with 550. Off by default. Never use it behind a queue "
        "(Postfix's content_filter), where a refusal becomes a bounce to a forged sender.",
        example=0.9999,
    )
    quarantine_retention: Duration | None = _define_setting(
        None,
        "Quarantined mail older than this is deleted. By default it is kept until you delete it.",
        example="30d",
    )
    quarantine_size: Size = _define_setting(
        "10GB", "Maximum size of the quarantine. When it is full, spam is tagged and delivered."
    )

    tls_certificate: LocalPath | None = _define_setting(
        None,
        "A PEM certificate chain, to offer STARTTLS to clients.",
        example="/etc/ssl/mx.pem",
        section="TLS",
    )
    tls_key: LocalPath | None = _define_setting(
        None, "The private key, unless tls_certificate contains it.", example="/etc/ssl/private/mx.key"
    )
    relay_tls: Annotated[Literal["none", "starttls", "implicit"], AnyCase] = _define_setting(
        "none", 'TLS to the next hop: "none", "starttls" or "implicit". Its certificate is always checked.'
    )
    relay_ca_file: LocalPath | None = _define_setting(
        None, "CA certificates for verifying the next hop, instead of the system's.", example="/etc/ssl/site-ca.pem"
    )
    relay_username: str | None = _define_setting(
        None, "The user name for SMTP AUTH at the next hop. Requires relay_tls.", example="filter"
    )
    relay_password: SecretStr | None = _define_setting(None, "The password for relay_username.", example="secret")

    aliases: dict[Annotated[str, AnyCase], str] = _define_setting(
        {},
        "Maps logins and addresses to one user, so that the user's training applies to all of their mail.",
        example={'"sales@example.org"': "ann@example.org"},
        section="Feedback",
    )
    spool_dir: LocalPath | None = _define_setting(
        None,
        f"The directory where Dovecot writes the mail that users move. By default {SERVICE_SPOOL_DIR}, if that "
        f"exists and state_dir is {SERVICE_STATE_DIR}.",
        example=str(SERVICE_SPOOL_DIR),
    )
    mail_accounts: Annotated[list[str], CommaSeparated] = _define_setting(
        ["vmail"],
        "Accounts with a login shell that may spool training examples for any user. Other accounts with a login "
        "shell train only as themselves.",
    )
    spamd: Endpoint | None = _define_setting(
        None, "The spamd frontend's listening address, for trusted_networks. Off by default.", example="127.0.0.1:783"
    )
    teaching_networks: Annotated[list[Network], CommaSeparated] = _define_setting(
        ["127.0.0.0/8", "::1/128"], "The spamd clients that may also train the model."
    )
    imap_password: SecretStr | None = _define_setting(
        None,
        "The password or token for imaps:// accounts, unless --password-file or --password-command is used.",
        example="secret",
    )
    self_teaching: bool = _define_setting(
        True, "Self-training: learn new words and senders from confidently classified mail, for history_retention."
    )
    history_retention: Age = _define_setting(
        "14d", 'How long verdicts are kept, to be searched, reported on and corrected by id; "0d" keeps none.'
    )

    http: Endpoint | None = _define_setting(
        None,
        "The listening address for the console, the API, metrics and the health check. Off by default.",
        example="127.0.0.1:8025",
        section="Console",
    )
    http_password: SecretStr | None = _define_setting(
        None,
        "The operator's password for the console and the API, of 12 characters or more. Without one, nobody can "
        "sign in. Make one with `openssl rand -hex 16`.",
        example=_EXAMPLE_PASSWORD,
    )
    console_url: str | None = _define_setting(
        None,
        "The console's public URL, for the links in digests.",
        example="https://spam.example.org", pattern=r"^https?://[^\s/?#]+/?$",
    )  # fmt: skip
    digest_from: str | None = _define_setting(
        None,
        "The sender of digests; by default postmaster at the recipient's domain.",
        example="postmaster@example.org", pattern=r"^[\w.+-]+@[\w.-]+$",
    )  # fmt: skip
    link_lifetime: Duration = _define_setting("7d", "How long the link in a digest is valid.")

    max_message_size: Size = _define_setting("64MB", "Larger messages are refused with 552.", section="Limits")
    max_recipients: int = _define_setting(1000, "Further recipients of one message are deferred with 452.", ge=1)
    max_connections: int = _define_setting(
        2000,
        "Client connections per worker. At the limit, a new client replaces the longest idle one, or gets 421.",
        ge=1,
    )
    max_buffered: Size = _define_setting(
        "512MB", "Mail buffered in memory per worker. A message that exceeds it is deferred with 452."
    )
    relay_connections: int = _define_setting(
        40, "Connections to the next hop, for all workers. Keep it below the next hop's process limit.", ge=1
    )
    client_timeout: Duration = _define_setting("300s", "How long a client may be idle.")
    relay_timeout: Duration = _define_setting(
        "80s", "How long a client waits for a reply before it gets 451. Postfix gives a proxy 100 s."
    )

    state_dir: LocalPath = _define_setting(
        _get_default_state_dir,
        f"The directory for training examples, snapshots and the quarantine. By default {SERVICE_STATE_DIR} "
        "if that exists, else bayesfilter in $XDG_STATE_HOME (~/.local/state).",
        example=str(SERVICE_STATE_DIR),
        section="Storage",
    )
    database_url: SecretStr | None = _define_setting(
        None,
        "A PostgreSQL database for training examples, the quarantine and the history, shared by several nodes. "
        "By default they are in SQLite files in state_dir.",
        example="postgresql://bayesfilter:secret@db.example.org/bayesfilter",
    )
    snapshot_interval: Duration = _define_setting(
        "10m", "How often the daemon saves a snapshot, if the model has changed."
    )
    snapshots_kept: int = _define_setting(5, "How many snapshots of each kind (auto, saved, undo) are kept.", ge=1)

    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = _define_setting(
        "info", 'One of "debug", "info", "warning" and "error".', section="Log"
    )
    log_format: Annotated[Literal["text", "json"], AnyCase] = _define_setting("text", '"text" (logfmt) or "json".')

    plugin_dir: LocalPath | None = _define_setting(
        None,
        "A directory in which each .py file is a plugin.",
        example="/etc/bayesfilter/plugins",
        section="Plugins",
    )
    disabled_plugins: Annotated[list[str], CommaSeparated] = _define_setting(
        [], "Plugins to disable. Run `bayesfilter rebuild` after any change of plugins."
    )
    plugins: dict[str, dict[str, Any]] = _define_setting(
        {}, "Per-plugin settings, which `bayesfilter plugins` lists.", example={"words": {"limit": 1000}}
    )

    model: ModelSettings = _define_setting(dict, "", section="Model")

    _origins: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def effective_spool_dir(self) -> Path | None:
        """`spool_dir`, or the system service's spool if `state_dir` is the service's: no other daemon may drain it."""
        is_system_service = self.state_dir == SERVICE_STATE_DIR and SERVICE_SPOOL_DIR.is_dir()
        return self.spool_dir or (SERVICE_SPOOL_DIR if is_system_service else None)

    @property
    def is_relaying(self) -> bool:
        """Whether the daemon runs the SMTP or LMTP relay."""
        return self.milter is None or "listen" in self.model_fields_set

    @property
    def is_self_training(self) -> bool:
        """Whether self-training is in effect. It requires the history and the weighted form."""
        return self.self_teaching and bool(self.history_retention) and self.model.form == "weighted"

    def get_origin(self, key: str) -> str:
        """Return the file, variable or flag that set the dotted `key`, or `key` itself if it has its default."""
        return self._origins.get(key, key)

    @field_validator("http_password")
    @classmethod
    def _validate_password_length(cls, password: SecretStr | None) -> SecretStr | None:
        if password is not None and len(password) < _MIN_PASSWORD_CHARS:
            raise ValueError(f"must have at least {_MIN_PASSWORD_CHARS} characters")
        return password

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.unsure_above > self.spam_above:
            raise ValueError("unsure_above is higher than spam_above; lower it")
        if self.is_relaying and self.listen == self.relay and (self.listen.port or self.listen.path):
            raise ValueError("listen and relay are the same address, so mail would loop; change one of them")
        if self.milter and self.lmtp:
            raise ValueError("milter and lmtp are both set, but a milter's mail is released by SMTP; unset one")
        if self.tls_key and not self.tls_certificate:
            raise ValueError("tls_key is set without tls_certificate; set both")
        if (self.relay_username is None) != (self.relay_password is None):
            raise ValueError("only one of relay_username and relay_password is set; set both")
        if self.relay_username and self.relay_tls == "none":
            raise ValueError('relay_password would be sent in the clear; set relay_tls = "starttls"')
        if self.http_password and self.http_password.get_secret_value() == _EXAMPLE_PASSWORD:
            raise ValueError("http_password is the example from the sample configuration; generate your own")
        if self.max_buffered < self.max_message_size:
            raise ValueError("max_buffered is less than max_message_size; raise it")
        return self
