"""Generate a shell script that makes Dovecot file tagged mail in Junk, and spool the messages that users move."""

import re
from collections.abc import Iterable, Sequence
from itertools import count
from shlex import quote

from bayesfilter.setup import dovecot_templates as templates
from bayesfilter.setup.dovecot_config import DovecotConfig
from bayesfilter.setup.script import render_create_account, render_preamble, render_write_file

# The path of a Sieve script that any release has installed.
INSTALLED_SCRIPT_PATH = re.compile(r"/.*/bayesfilter/(?P<name>learn|learn-spam|learn-ham|file-spam)\.sieve")


def build_script(
    config: DovecotConfig,
    config_directory: str,
    spool_directory: str,
    account: str,
    junk_folder: str | None,
    trash_folders: list[str],
) -> str:
    """Return a script that adds Sieve scripts and settings to `config` in `config_directory`.

    It also creates `spool_directory`, owned by the daemon's `account`. `junk_folder` and `trash_folders` are recognized
    in addition to the flagged folders and the common names.
    """
    script_directory = f"{config_directory}/bayesfilter"
    global_settings = config.settings.get((), {}) | config.plugin_settings
    program_directory = global_settings.get("sieve_pipe_bin_dir", script_directory)
    junk_folders = config.list_junk_folders(junk_folder)
    junk_pattern = f"^{_build_alternation(junk_folders)}([./]|$)"
    trash_pattern = f"(^|[./]){_build_alternation(config.list_trash_folders(trash_folders))}([^a-z]|$)"

    spool_script = templates.SPOOL_SCRIPT.format(spool=quote(spool_directory))
    training_sieve = templates.TRAINING_SIEVE.format(
        junk=_quote_sieve_string(junk_pattern), trash=_quote_sieve_string(trash_pattern)
    )
    filing_sieve = templates.FILING_SIEVE.format(junk=_quote_sieve_string(junk_folders[0]))
    settings = _render_settings(config, script_directory, program_directory)
    compile_command = f'sievec -c {quote(config_directory)}/dovecot.conf {quote(script_directory)}/"$each".sieve'
    return "\n".join(
        [
            render_preamble("setup dovecot"),
            render_create_account(account),
            "# Anyone can create a file here, but only bayesfilter can list or read the files.",
            f'install -d -m 3733 -o {quote(account)} -g "$(id -g {quote(account)})" {quote(spool_directory)}',
            f"install -d -m 755 {quote(script_directory)} {quote(config_directory)}/conf.d",
            f"mkdir -p {quote(program_directory)}\n",
            render_write_file(f"{program_directory}/bayesfilter-drop", spool_script),
            f"chmod 755 {quote(program_directory)}/bayesfilter-drop\n",
            render_write_file(f"{script_directory}/learn.sieve", training_sieve),
            render_write_file(f"{script_directory}/file-spam.sieve", filing_sieve),
            render_write_file(f"{config_directory}/conf.d/95-bayesfilter.conf", settings),
            f"for each in learn file-spam; do {compile_command}; done",
            "echo 'Now run: systemctl restart dovecot bayesfilter'\n",
        ]
    )


def is_folder_in_script(folder: str, training_sieve: str) -> bool:
    """Return whether `folder` is an alternative in a folder pattern of the installed script `training_sieve`."""
    alternative = _escape_sieve_string(_escape_posix_regex(folder))
    return bool(re.search(f"[(|]{re.escape(alternative)}[|)]", training_sieve))


def _escape_sieve_string(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _quote_sieve_string(text: str) -> str:
    return f'"{_escape_sieve_string(text)}"'


def _escape_posix_regex(text: str) -> str:
    return re.sub(r"[.[\\()*+?{|^$]", r"\\\g<0>", text)


def _build_alternation(names: list[str]) -> str:
    return "(" + "|".join(map(_escape_posix_regex, names)) + ")"


def _add_words(value: str, *words: str) -> str:
    """Return the space-separated list `value` with `words` appended, without duplicates."""
    return " ".join(dict.fromkeys([*value.split(), *words]))


def _find_available_setting(config: DovecotConfig, candidates: Iterable[str], suffixes: Sequence[str]) -> str:
    """Return the first of `candidates` that, with `suffixes`, is unset or was set by an earlier run."""
    for name in candidates:
        values = [config.plugin_settings.get(name + suffix, "") for suffix in suffixes]
        if not any(values) or any(map(INSTALLED_SCRIPT_PATH.search, values)):
            return name
    raise AssertionError("candidates must be infinite")


def _render_settings(config: DovecotConfig, script_directory: str, program_directory: str) -> str:
    """Return the settings that add bayesfilter's plugins, scripts and rules to those already in `config`."""
    if not config.is_version_2_3:
        return templates.SETTINGS_2_4.format(script_directory=script_directory, program_directory=program_directory)

    def add_mail_plugin(protocol: str, plugin: str) -> str:
        protocol_settings = config.settings.get((f"protocol {protocol}",), {})
        return _add_words(protocol_settings.get("mail_plugins", "$mail_plugins"), plugin)

    after_settings = (f"sieve_after{number if number > 1 else ''}" for number in count(1))
    rule_prefixes = (f"imapsieve_mailbox{number}" for number in count(1))
    plugin_settings = config.plugin_settings
    return templates.SETTINGS_2_3.format(
        script_directory=script_directory,
        program_directory=program_directory,
        imap_plugins=add_mail_plugin("imap", "imap_sieve"),
        lmtp_plugins=add_mail_plugin("lmtp", "sieve"),
        lda_plugins=add_mail_plugin("lda", "sieve"),
        sieve_plugins=_add_words(plugin_settings.get("sieve_plugins", ""), "sieve_imapsieve", "sieve_extprograms"),
        extensions=_add_words(plugin_settings.get("sieve_global_extensions", ""), "+vnd.dovecot.pipe"),
        after_setting=_find_available_setting(config, after_settings, [""]),
        rule_prefix=_find_available_setting(config, rule_prefixes, ["_name", "_before"]),
    )
