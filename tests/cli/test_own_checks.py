"""ralx's own file checks: they survive a swapped link, and are absent without a grant."""

import os

import pytest

from harness import ralx, run
from ralx.runtime.grants.file_access import FileAccess


@pytest.mark.parametrize("swapped", ["dir", "dir/file"])
@pytest.mark.parametrize(
    "operation",
    [
        "echo !{from-line < dir/file}",
        "echo !{line-count dir/file}",
        "echo !{use dir/file}[text]",
        "echo x > dir/file",
        "echo x >> dir/file",
        "echo x >~ dir/file",
    ],
)
def test_a_link_swapped_in_after_the_check_is_not_followed(tmp_path, monkeypatch, swapped, operation):
    for side in ("inside", "outside"):
        (tmp_path / side / "dir").mkdir(parents=True)
        (tmp_path / side / "dir/file").write_text(f"let text = '{side}'\n")
    check = FileAccess.check

    def check_then_swap(self, access, real):
        check(self, access, real)
        (tmp_path / "inside" / swapped).rename(tmp_path / "away")
        (tmp_path / "inside" / swapped).symlink_to(tmp_path / "outside" / swapped)
        return real

    monkeypatch.setattr(FileAccess, "check", check_then_swap)
    ran = run(f"grant [fs: [read: [`cwd .], write: [`cwd .]]] {{ {operation} }}", cwd=tmp_path / "inside")
    assert (tmp_path / "away").exists()
    renames_over_the_link = (operation, swapped) == ("echo x > dir/file", "dir/file")
    assert (ran.stdout, ran.status) == ("", 0 if renames_over_the_link else 1)
    assert (tmp_path / "outside/dir/file").read_text() == "let text = 'outside'\n"
    assert os.listdir(tmp_path / "outside/dir") == ["file"]


def test_nothing_of_the_sandbox_is_imported_without_a_grant(tmp_path):
    code = "echo x > f; cat < f; cd .; glob '*'; list-dir .; exists f"
    ran = ralx("-c", code, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert ran.stdout == "x\n" and "ralx.runtime.process.redirects" in ran.stderr
    assert "sandbox" not in ran.stderr and "runtime.access" not in ran.stderr
