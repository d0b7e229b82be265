"""The table of builtins agrees with the code, the reference page and the transcripts."""

import importlib
import pickle
import pkgutil
import re
import runpy
import subprocess
import sys

import pytest

from harness import ROOT, run
from ralx import library
from ralx.checker import types
from ralx.checker.notation import read_computation
from ralx.host.preload import RUNTIME_MODULES
from ralx.library.catalogue import NATIVES, SIGNATURES
from ralx.library.discovery import topics
from ralx.library.families import FAMILIES
from ralx.library.registry import REGISTERED

PAGE = (ROOT / "docs/reference/library.md").read_text()


@pytest.mark.parametrize("name", sorted(NATIVES))
def test_a_signature_has_its_functions_arity(name):
    computation, arity = read_computation(SIGNATURES[name].type), 0
    while computation.head == types.FUNCTION:
        computation, arity = computation.args[1], arity + 1
    assert arity == NATIVES[name].arity


def test_every_builtin_reaches_a_worker_by_reference():
    for native in NATIVES.values():
        assert pickle.loads(pickle.dumps(native.function)) is native.function


def test_the_reference_is_current_and_complete():
    page = runpy.run_path(str(ROOT / "tests/manual/write_library_page.py"))["page"]()
    assert page == PAGE, "run tests/manual/write_library_page.py"
    assert [name for name, topic in topics().items() if f"| `{topic.call}`" not in PAGE] == []


@pytest.mark.parametrize("example", re.findall(r"(?s)```ral\n(.*?)```", PAGE))
def test_an_example_prints_what_its_comments_say(example):
    assert run(example) == (0, "".join(re.findall(r"(?m)^# (.*\n)", example)), "")


def loaded_by(code):
    code = f"import sys; {code}; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return set(done.stdout.split())


def test_importing_the_library_loads_nothing_heavy():
    heavy = {
        "csv",
        "ctypes",
        "json",
        "shutil",
        "tempfile",
        "termios",
        "unicodedata",
        "ralx.library.regex_engine",
    }
    heavy |= {"threading", "logging", "inspect", "subprocess", "random", "multiprocessing", "cloudpickle"}
    assert heavy & loaded_by(f"import {', '.join((*RUNTIME_MODULES, *FAMILIES))}") == set()


def test_no_builtin_is_left_out_of_the_catalogue():
    for module in pkgutil.iter_modules(library.__path__, "ralx.library."):
        importlib.import_module(module.name)
    assert sorted(REGISTERED) == sorted(NATIVES)


def test_a_script_loads_only_the_families_that_it_names():
    loaded = loaded_by("from ralx.cli.options import run; run(['-c', 'for !{range 0 1} { |n| echo $n }'])")
    assert loaded & set(FAMILIES) == {"ralx.library.iteration", "ralx.library.lists"}


def test_the_launcher_preloads_all_that_generated_code_calls_but_not_the_compiler():
    preloaded = loaded_by(f"import {', '.join((*RUNTIME_MODULES, 'ralx.library.concurrency'))}")
    compiling = {f"compile.{name}" for name in ("compiler", "emitter", "expressions", "programs")}
    compiling |= {"compile", "compile.accumulators", "bindings"}
    missing = {
        name for name in loaded_by("import ralx.runtime.compile.programs") - preloaded if ".runtime." in name
    }
    assert missing == {f"ralx.runtime.{name}" for name in compiling}


def test_blocks_travel_both_ways_without_cloudpickle():
    code = "let make = { |n| return { $n } }; let done = await !{spawn { make 3 }}; exit !$done[value]"
    loaded = loaded_by(f"from ralx.cli.options import run; assert run(['-c', {code!r}]) == 3")
    assert "ralx.runtime.pickler" in loaded and "cloudpickle" not in loaded


def test_a_worker_imports_a_family_that_was_not_preloaded():
    code = "echo !{await !{spawn { return ~ }}}[value]"
    assert subprocess.check_output([sys.executable, "-m", "ralx", "-c", code], env={"HOME": "/h"}) == b"/h\n"
