"""The code that has bash, zsh or fish run `ralx job notices` before a prompt.

It finds the session's `status` link as ralx would, from exported variables alone, and tests with the shell's
builtins whether that dangles. After `notices` has failed it lets some prompts pass, so that a lasting fault
is not reported at each one. Ctrl-C does not count as a failure.
"""

import shlex
import sys
from string import Template

_PAUSE = 20


class _Code(Template):
    delimiter = "%"


# bash gives each prompt command the user's `$?` and `$_`, so this goes last and passes both on. In an `&&`
# list, a status that is not zero sets off neither `set -e` nor a trap on ERR. If PROMPT_COMMAND is an array,
# `+=` extends its first element.
_BASH = """\
%{function}() {
    local code=$? name=%name state=${HOME-}/.local/state
    if [[ -z $name && -n ${RALX_SESSION-} && ${RALX_SESSION@a} == *x* ]]; then name=$RALX_SESSION; fi
    if [[ ${XDG_STATE_HOME-} == /* && ${XDG_STATE_HOME@a} == *x* ]]; then state=$XDG_STATE_HOME; fi
    local link=$state/ralx/sessions/${name:=default}/status
    if [[ ! -L $link || -e $link ]]; then
        %{counter}=0
    elif (( ${%{counter}-0} > 0 )); then
        %{counter}=$((%{counter} - 1))
    else
        %command "--session=$name" </dev/null || %{counter}=$(($? < 128 ? %pause : 0))
    fi
    return "$code"
}
if [[ ${PROMPT_COMMAND[*]-} != *'%{function} '* ]]; then
    PROMPT_COMMAND+=${PROMPT_COMMAND:+$'\\n'}'%{function} "$_" && : "$_"'
fi
"""

_ZSH = """\
%{function}() {
    emulate -L zsh
    local name=%name state=$HOME/.local/state
    if [[ -z $name && ${(t)RALX_SESSION} == *export* ]]; then name=$RALX_SESSION; fi
    if [[ $XDG_STATE_HOME == /* && ${(t)XDG_STATE_HOME} == *export* ]]; then state=$XDG_STATE_HOME; fi
    local link=$state/ralx/sessions/${name:=default}/status
    typeset -gi %{counter}
    if [[ ! -L $link || -e $link ]]; then
        %{counter}=0
    elif (( %{counter} > 0 )); then
        %{counter}=$((%{counter} - 1))
    else
        %command "--session=$name" </dev/null || %{counter}=$(($? < 128 ? %pause : 0))
    fi
}
autoload -Uz add-zsh-hook
add-zsh-hook precmd %{function}
"""

_FISH = """\
set -g %{counter} 0
function %{function} --on-event fish_prompt
    set -l name %name
    set -l state "$HOME/.local/state"
    if test -z "$name"; and set -qx RALX_SESSION; set name "$RALX_SESSION"; end
    if test -z "$name"; set name default; end
    if set -qx XDG_STATE_HOME; and string match -q -- '/*' "$XDG_STATE_HOME"; set state "$XDG_STATE_HOME"; end
    set -l link "$state/ralx/sessions/$name/status"
    if not test -L "$link"; or test -e "$link"
        set -g %{counter} 0
    else if test $%{counter} -gt 0
        set -g %{counter} (math $%{counter} - 1)
    else
        %command "--session=$name" </dev/null
        set -l code $status
        if test $code -gt 0 -a $code -lt 128; set -g %{counter} %pause; end
    end
end
"""


def hook_code(shell: str, session: str | None) -> str:
    """It names Python in full, so PATH may change. `-P` keeps out modules in the working directory."""
    quote = _fish_quote if shell == "fish" else shlex.quote
    code = _Code({"bash": _BASH, "zsh": _ZSH, "fish": _FISH}[shell])
    command = f"{quote(sys.executable)} -P -m ralx job notices"
    own = f"_{session.encode().hex()}" if session else ""  # So that a shell can have hooks for several.
    return code.substitute(
        name=quote(session or ""),
        command=command,
        function=f"_ralx_notices{own}",
        counter=f"_ralx_pause{own}",
        pause=_PAUSE,
    )


def _fish_quote(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
