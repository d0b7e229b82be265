"""Runs a file or an `export` in bash, as a foreground command of the session, and learns what it changed."""

import os
import re
import shutil
from contextlib import nullcontext
from typing import NamedTuple

from ralx.host.session import HostSession, Result, Stdio
from ralx.runtime.process.streams import CaptureSink, FileSink
from ralx.runtime.terminal.foreground import Foreground
from ralx.syntax.quoting import argument
from ralx.syntax.source import Source
from ralx_workers import Cancellation

Changes = dict[str, str | None]
"""The new value of each variable, or None for one that is gone."""

# Descriptor 9 carries the report, in fields that end in NUL: the variables before, the text of a dotenv file,
# the variables after, and the status. An empty field ends a list of variables.
_DRIVER = r"""
_ralx_words=$_RALX_WORDS
unset _RALX_WORDS _RALX_DRIVER
exec 9>&1 1>&2
shopt -u checkwinsize # Or `set -a` would export COLUMNS and LINES, which outlast a resize.
_ralx_report() {
    local IFS=$'\n' _ralx_name
    for _ralx_name in $(builtin compgen -e); do
        builtin printf '%%s=%%s\0' "$_ralx_name" "${!_ralx_name-}"
    done
    builtin printf '\0%%s\0' "$1"
} >&9
%s
{ _ralx_status=$?; set +aeux; } 2>&-
_ralx_report "$_ralx_status"
"""
EXPORT = r"""
_ralx_report ''
eval "export $_ralx_words" 9>&-
"""
# Bash reads the file and ralx does not, so the session's grant decides whether it can be read.
SOURCE = r"""
eval "set -- $_ralx_words" || exit
_ralx_file=$1 _ralx_text= _ralx_dotenv=
shift
[[ $_ralx_file == */* ]] || _ralx_file=./$_ralx_file
if [[ -d $_ralx_file ]]; then echo "$_ralx_file: Is a directory"; exit 1; fi
if ! _ralx_why=$({ [[ -p $_ralx_file ]] || : < "$_ralx_file"; } 2>&1); then
    echo "$_ralx_file: ${_ralx_why##*: }"; exit 1
fi
{ IFS= read -rd '' _ralx_text || :; } < "$_ralx_file" || exit
_ralx_clean=${_ralx_text#$'\xef\xbb\xbf'}
[[ $_ralx_clean != *$'\r\n'* ]] || _ralx_clean=${_ralx_clean//$'\r\n'/$'\n'}
case ${_ralx_file##*/} in .env | .env.* | *.env) _ralx_dotenv=$_ralx_clean ;; esac
_ralx_report "$_ralx_dotenv"
[[ ! $_ralx_dotenv && $_ralx_clean =~ (^|[[:space:]\;])export[[:space:]] ]] || set -a
if [[ -f $_ralx_file && $_ralx_clean == "$_ralx_text" ]]; then . "$_ralx_file" 9>&-
else . <(printf %s "$_ralx_clean") 9>&-; fi
"""
_OF_BASH = re.compile(r"_|_ralx_\w+|PWD|OLDPWD|SHLVL|SHELLOPTS|BASHOPTS")
_ASSIGNED = re.compile(r"^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=(?!=*[\"']?$)", re.MULTILINE)


class BashReport(NamedTuple):
    changes: Changes
    status: int
    missed: list[str]
    """What a dotenv file seems to assign, and bash did not set, as with an `&` or a space outside quotes."""


class _ReportSink(CaptureSink):
    reads_to_the_end = False  # The file may start a daemon, which keeps the pipe open.


def run_in_bash(
    action: str, words: str, title: str, session: HostSession, scope: Cancellation
) -> BashReport | Result:
    """A `Result` if bash did not come to the end. The log gets `title`, and never the `words`."""
    bash = shutil.which("bash") or "/bin/bash"
    program = session.compile(
        Source(f"""{argument(bash)} --norc -c 'eval "$_RALX_DRIVER"' bash""", "<prompt>")
    )
    shell, sink = session.shell, _ReportSink()
    session.shell = shell._replace(env={**shell.env, "_RALX_DRIVER": _DRIVER % action, "_RALX_WORDS": words})
    try:
        with session.turn(title), Foreground(0) if os.isatty(0) else nullcontext() as terminal:
            # Piped input is the commands to come, which the file must not eat.
            result = session.run(program, Stdio(0 if terminal else None, sink, FileSink(2), terminal), scope)
    finally:
        session.shell = shell
    fields = iter(os.fsdecode(bytes(sink.data)).split("\0"))

    def variables() -> dict[str, str]:
        pairs = (field.partition("=") for field in iter(lambda: next(fields, ""), ""))
        return {name: value for name, _, value in pairs if name and not _OF_BASH.fullmatch(name)}

    before, text, after, status = variables(), next(fields, ""), variables(), next(fields, "")
    if result.failure is not None or not re.fullmatch(r"[0-9]{1,3}", status):
        return result
    # Against bash's own start, so that what the sandbox adds for one command is not taken over.
    changes = {name: after.get(name) for name in {**before, **after} if before.get(name) != after.get(name)}
    return BashReport(changes, int(status), [name for name in _ASSIGNED.findall(text) if name not in after])
