"""Turning the record of a `grant` or a profile into a layer. This checks what the checker could not type."""

import os
from collections.abc import Collection, Iterable, Mapping

from ralx.checker.complaints import offer
from ralx.runtime.errors import Failure
from ralx.runtime.grants import paths
from ralx.runtime.grants.paths import ANCHORS, SELECTORS
from ralx.runtime.paths import folded, followed
from ralx.runtime.values import BARE, MAPS, List, Map, Value, Variant, describe
from ralx.syntax.quoting import argument
from ralx_workers.sandbox.policy import EDITOR_VERBS, SHELL_VERBS, Files, Layer, Programs


def decode(record: Value, origin: str, cwd: str, env: Mapping[str, str]) -> Layer:
    """Raises `Failure` for any configuration error."""
    fields = _table(record, "a grant", ("exec", "fs", "net", "editor", "shell"))
    hosts = _hosts(fields["net"]) if "net" in fields else None
    return Layer(
        exec=_programs(fields["exec"], cwd, env) if "exec" in fields else None,
        fs=_files(fields["fs"], cwd, env) if "fs" in fields else None,
        offline="net" in fields and hosts is None,
        hosts=hosts,
        shell=_verbs(fields, "shell", SHELL_VERBS),
        editor=_verbs(fields, "editor", EDITOR_VERBS),
        origin=origin,
    )


def _hosts(value: Value) -> tuple[str, ...] | None:
    """None for `offline."""
    net = _tag(value, "`net`", ("offline", "loopback", "hosts"))
    if net.tag != "hosts":
        return () if _bare(net, "`net`") == "loopback" else None
    from ralx_workers.sandbox.network.hosts import normalised

    hint = "as in net: `hosts ['example.org', '*.example.net:8443', '127.0.0.1:8080']"
    if not isinstance(net.payload, List):
        raise Failure(f"`net`: `hosts takes a list, but is given {_given(net)}", hint=hint)
    entries = []
    for entry in net.payload:
        if not isinstance(entry, str):
            raise Failure(f"`net`: a host is text, but this is {describe(entry)}", hint=hint)
        try:
            entries.append(normalised(entry))
        except ValueError as error:
            raise Failure(f"`net`: {error}", hint=hint) from None
    return tuple(dict.fromkeys(entries))


def _files(value: Value, cwd: str, env: Mapping[str, str]) -> Files:
    table = _table(value, "`fs`", ("read", "write", "deny"))

    def listed(label: str) -> list[str]:
        where = f"`fs: {label}`"
        return [path for item in _items(table, label, where) for path in _place(item, where, label, cwd, env)]

    denied = listed("deny")
    denied += _real(denied)
    return Files(_real(listed("read")), _real(listed("write")), tuple(dict.fromkeys(denied)))


def _programs(value: Value, cwd: str, env: Mapping[str, str]) -> Programs:
    table = _table(value, "`exec`", ("allow", "deny"))
    files, dirs, _ = _targets(table, "allow", cwd, env)
    return Programs(files, dirs, *_targets(table, "deny", cwd, env))


def _targets(
    table: Map, label: str, cwd: str, env: Mapping[str, str]
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """The files, the directories and the names in one list of `exec`."""
    where = f"`exec: {label}`"
    files: list[str] = []
    dirs: list[str] = []
    names: list[str] = []
    for item in _items(table, label, where):
        if isinstance(item, Variant) and item.tag in SELECTORS:
            raise Failure(f"{where}: `{item.tag} names directories", hint=f"write `dir `{item.tag}")
        target = _tag(item, where, ("name", "dir", *ANCHORS))
        if target.tag == "name":
            names.append(name := _command_name(_text(target, where), where))
            files += filter(None, [paths.on_host_path(name)])
        elif target.tag == "dir":
            if target.payload is BARE:
                raise Failure(f"{where}: `dir needs a place or a selector", hint="as in `dir `system")
            inner = _tag(target.payload, f"{where}: `dir", (*ANCHORS, *SELECTORS))
            if inner.tag in SELECTORS:
                dirs += paths.selected(_bare(inner, where))
            else:
                dirs += _place(inner, where, label, cwd, env)
        else:
            files += (found := _place(target, where, label, cwd, env))
            if any(map(os.path.isdir, found)):
                written = f"`{target.tag} {argument(target.payload)}"
                hint = f"for all under it, write `dir {written}"
                raise Failure(f"{where}: {written} is a directory", hint=hint)
    return _real(files), _real(dirs), tuple(dict.fromkeys(names))


def _command_name(name: str, where: str) -> str:
    if name in ("", ".", "..") or name.startswith(("~", "xdg:")) or any(char in name for char in "/\\\0"):
        raise Failure(
            f"{where}: `name {argument(name)} is not a bare command name",
            hint="name a file by a place, such as `absolute /opt/tool or `cwd bin/tool",
        )
    return name


def _verbs(fields: Map, label: str, known: frozenset[str]) -> frozenset[str]:
    if label not in fields:
        return known
    where = f"`{label}`"
    return frozenset(_bare(_tag(item, where, sorted(known)), where) for item in _items(fields, label, where))


def _place(value: Value, where: str, label: str, cwd: str, env: Mapping[str, str]) -> list[str]:
    """One path, or none for a place that exists only on Windows.

    A `..` after a link can be read in two ways. `deny` takes both, and the other lists the kernel's.
    """
    place = _tag(value, where, ANCHORS)
    text = _text(place, where)
    try:
        path = paths.freeze(place.tag, text, cwd, env)
    except Failure as failure:
        raise Failure(f"{where}: {failure.message}", hint=failure.hint) from None
    if path is None:
        return []
    return [followed(path), folded(path)] if label == "deny" else [followed(path)]


def _real(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(os.path.realpath, paths)))


def _table(value: Value, where: str, labels: tuple[str, ...]) -> Map:
    if not isinstance(value, MAPS):
        raise Failure(f"{where} is a record, but this is {describe(value)}", hint=offer("", labels, "field"))
    for label in value:
        if label not in labels:
            raise Failure(f"{where} has no field `{label}`", hint=offer(label, labels, "field"))
    return value


def _items(table: Map, label: str, where: str) -> Iterable[Value]:
    items = table.get(label, List([]))
    if not isinstance(items, List):
        raise Failure(f"{where} is a list, but this is {describe(items)}")
    return items


def _tag(value: Value, where: str, tags: Collection[str]) -> Variant:
    if not isinstance(value, Variant):
        raise Failure(f"{where} needs a tag, but this is {describe(value)}", hint=offer("", tags, "tag"))
    if value.tag not in tags:
        raise Failure(f"{where} has no tag `{value.tag}", hint=offer(value.tag, tags, "tag"))
    return value


def _bare(variant: Variant, where: str) -> str:
    if variant.payload is not BARE:
        raise Failure(f"{where}: `{variant.tag} takes nothing, but is given {_given(variant)}")
    return variant.tag


def _text(variant: Variant, where: str) -> str:
    if not isinstance(variant.payload, str):
        raise Failure(f"{where}: `{variant.tag} takes text, but is given {_given(variant)}")
    return variant.payload


def _given(variant: Variant) -> str:
    return "nothing" if variant.payload is BARE else describe(variant.payload)
