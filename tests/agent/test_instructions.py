"""Which AGENTS.md files are read, and what becomes of those that are not plain text."""

import os

from ralx.agent.instructions import LONGEST, read_instructions
from ralx.cli.agent.display import AgentDisplay
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession


def read(cwd):
    config = SessionConfig(starting_shell()._replace(cwd=str(cwd)))
    session, warnings = HostSession(AgentDisplay(verbose=False, is_headless=True), config), []
    try:
        return read_instructions(session, warnings.append), warnings
    finally:
        session.close(deliver=False)


def nested(folder, count):
    files = []
    for _ in range(count):
        (folder := folder / "d").mkdir()
        files.append(folder / "AGENTS.md")
    return files


def test_they_run_from_the_root_of_the_working_tree_down(tmp_path):
    files = outside, root, _, here, below = nested(tmp_path, 5)
    for file in (outside, root, here, below):
        file.write_text(f"rule {files.index(file)}")
    assert read(here.parent)[0].paths == [str(here)]
    root.with_name(".git").write_text("gitdir: /elsewhere/.git/worktrees/linked\n")
    (tmp_path / "link").symlink_to(here.parent)
    found, warnings = read(tmp_path / "link")
    assert found.paths == [str(root), str(here)] and not warnings
    assert found.text.index("a later one wins") < found.text.index("rule 1") < found.text.index("rule 3")
    assert read(files[2].parent.parent.parent.parent) == (([], ""), [])


def test_odd_files_are_read_or_named_in_a_warning(tmp_path):
    (tmp_path / ".git").mkdir()
    marked, wide, latin, long, empty, binary, folder, fifo, dangling = files = nested(tmp_path, 9)
    marked.write_bytes("\ufeffone\r\ntwo\r\n".encode())
    wide.write_bytes("wide é".encode("utf-16"))
    latin.write_bytes(b"caf\xe9 au lait")
    long.write_text("x" + "é" * LONGEST + "the end")
    empty.write_text(" \n")
    binary.write_bytes(b"\xff\0\1")
    folder.mkdir()
    os.mkfifo(fifo)
    dangling.symlink_to("nowhere")
    found, warnings = read(dangling.parent)
    assert found.paths == [str(file) for file in files[:4]]
    for text in (">\none\ntwo\n<", ">\nwide é\n<", "caf\ufffd au lait", "é\n[This is only the first 32 KiB"):
        assert text in found.text
    assert "the end" not in found.text
    causes = ["not valid UTF-8", "over 32 KiB", "not text", "not a regular", "not a regular", "No such file"]
    for warning, file, cause in zip(warnings, [latin, long, *files[5:]], causes, strict=True):
        assert warning.startswith(f"{file} ") and cause in warning
