"""Which module defines each builtin. This imports none of them, nor the runtime."""

from typing import Final

_NAMES: Final = {
    "iteration": "each for map flat-map filter fold reduce first take-while drop-while cross group-by",
    "lists": "range reverse last take drop concat zip enumerate elem contains nub option-or",
    "maps": "length is-empty keys values entries has get union intersection difference",
    "comparison": "equal lt gt max min maximum minimum sort-list sort-list-by median median-by identity",
    "strings": "str upper lower slice intercalate lines words dedent indent repeat pad-left pad-right "
    "string-replace",
    "numbers": "int float round floor ceil trunc sum",
    "quoting": "ral-quote posix-quote posix-split",
    "regexes": "re-match re-find-match re-find-matches re-split re-replace re-replace-all",
    "paths": "absolute-path resolve-path abbreviate-home extension glob",
    "files": "exists is-file is-dir is-link is-readable is-writable list-dir file-info file-empty "
    "line-count temp-dir temp-file",
    "codecs": "from-bytes from-string from-line from-lines from-words to-bytes ints-to-bytes to-string "
    "to-line to-lines bytes-to-string",
    "lines": "fold-lines map-lines filter-lines each-line",
    "formats": "from-json from-json-at from-jsonl from-csv to-json to-jsonl to-csv",
    "failure": "fail exit quit attempt succeeds retry succeeded commands",
    "concurrency": "spawn _spawn-labelled watch defer await race poll is-done cancel surface notify",
    "jobs": "_spawn-job await-ready job-output new-output await-output send-input close-input",
    "parallel": "par par-settled _par-options _par-settled-options",
    "modules": "use",
    "session": "cd cwd env args home user nproc alias unalias",
    "terminal": "warn ask styled clear reset",
    "discovery": "help explain",
}
"""What each family's module defines, in the order of the reference. A new builtin is listed here too."""

FAMILIES: Final = tuple(f"ralx.library.{family}" for family in _NAMES)
HOMES: Final = {name: f"ralx.library.{family}" for family, names in _NAMES.items() for name in names.split()}
