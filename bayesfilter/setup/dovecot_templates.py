"""`str.format` templates of the files that `setup dovecot` installs."""

# Dovecot sets no PATH for its scripts. Each IMAP move waits for this script, so it must be fast.
SPOOL_SCRIPT = """\
#!/bin/sh
# Writes the message on standard input to the spool as a training example: bayesfilter-drop spam|ham USER
set -eu
PATH=/usr/bin:/bin
file=$(mktemp {spool}/.XXXXXXXXXXXXXXXX)
{{ printf '%s %s\\n' "$1" "$2"; cat; }} >"$file"
chmod 640 "$file"
sync "$file"
mv "$file" "${{file%/*}}/${{file##*/.}}"
"""

# Junk is tested first, because a junk name such as "Lixo Eletrônico" can start with a trash name.
TRAINING_SIEVE = """\
require ["vnd.dovecot.pipe", "vnd.dovecot.imapsieve", "copy", "imapsieve", "environment", "variables", "regex"];
if environment :matches "imap.user" "*" {{ set "user" "${{1}}"; }}
if environment :regex "imap.mailbox" {junk} {{
  pipe :copy "bayesfilter-drop" ["spam", "${{user}}"];
}} elsif environment :regex "imap.mailbox" {trash} {{
  # A move to the trash implies no label.
}} elsif anyof (
  allof (environment :is "imap.cause" "COPY", environment :regex "vnd.dovecot.mailbox-from" {junk}),
  # Some clients move mail by uploading it again.
  allof (
    environment :is "imap.cause" "APPEND", header :matches "X-Bayesfilter" "spam;*", header :is "X-Spam-Flag" "YES"
  )
) {{
  pipe :copy "bayesfilter-drop" ["ham", "${{user}}"];
}}
"""

FILING_SIEVE = """\
require ["fileinto", "mailbox"];
if header :is "X-Spam-Flag" "YES" {{ fileinto :create {junk}; }}
"""

SETTINGS_2_3 = """\
protocol imap {{
  mail_plugins = {imap_plugins}
}}
protocol lmtp {{
  mail_plugins = {lmtp_plugins}
}}
protocol lda {{
  mail_plugins = {lda_plugins}
}}
plugin {{
  sieve_plugins = {sieve_plugins}
  sieve_global_extensions = {extensions}
  sieve_pipe_bin_dir = {program_directory}
  {after_setting} = {script_directory}/file-spam.sieve
  {rule_prefix}_name = *
  {rule_prefix}_causes = COPY APPEND
  {rule_prefix}_before = file:{script_directory}/learn.sieve
}}
"""

SETTINGS_2_4 = """\
protocol imap {{
  mail_plugins {{
    imap_sieve = yes
  }}
}}
protocol lmtp {{
  mail_plugins {{
    sieve = yes
  }}
}}
protocol lda {{
  mail_plugins {{
    sieve = yes
  }}
}}
sieve_plugins {{
  sieve_imapsieve = yes
  sieve_extprograms = yes
}}
sieve_global_extensions {{
  vnd.dovecot.pipe = yes
}}
sieve_pipe_bin_dir = {program_directory}
sieve_script bayesfilter-file {{
  type = after
  path = {script_directory}/file-spam.sieve
}}
sieve_script bayesfilter-learn {{
  type = before
  cause = copy append
  path = {script_directory}/learn.sieve
}}
"""
