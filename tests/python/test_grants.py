"""`ralx.Grant`: what it takes, and what it lets a task or a run do."""

import copy
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

import ralx
from python.programs import output_of
from ralx import Grant
from sandbox.machines import Machine, Site


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("data", "out", "home"):
        os.mkdir(name)
        Path(name, "file").write_text(name)


@pytest.fixture
def namespaces():
    with Site(Machine()) as site:
        if not site.has_namespaces:
            pytest.skip("this machine allows no user namespaces")


@pytest.fixture
def allowed():
    """A task that says what it can do."""

    def task():
        acts = {"socket": lambda: socket.socket().close()}
        for name in ("data", "out", "home"):
            acts[f"read-{name}"] = Path(name, "file").read_text
            acts[f"write-{name}"] = lambda name=name: Path(name, "new").write_text("")
        done = []
        for name, act in acts.items():
            try:
                act()
            except OSError:
                continue
            done.append(name)
        return " ".join(done)

    return task


def test_it_is_a_value_whose_places_are_fixed_when_it_is_made(tmp_path):
    os.symlink("data", "link")
    grant = Grant(
        read=(place for place in ["link", Path("data"), "~"]), write=Path("later"), hosts="A.example"
    )
    os.symlink("home", "later")
    os.chdir("/")
    assert repr(grant) == (
        f"ralx.Grant(read=['{tmp_path}/data', '{tmp_path}/home'], write=['{tmp_path}/later'], "
        "hosts=['a.example'])"
    )
    assert {grant, pickle.loads(pickle.dumps(grant)), copy.deepcopy(grant)} == {grant}
    assert repr(Grant(read=[], offline=True)) == "ralx.Grant(read=[], offline=True)"
    assert len({Grant(), Grant(read=[]), Grant(write=[]), Grant(hosts=[]), Grant(offline=True)}) == 5
    for name in ("read", "write", "hosts", "offline", "other"):
        with pytest.raises(AttributeError):
            setattr(grant, name, None)
    with pytest.raises(TypeError, match="positional"):
        Grant("data")


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"read": True}, TypeError, "read takes a path or a list of them, not True"),
        ({"write": ["out", None]}, TypeError, "write takes a path or a list of them, not None"),
        ({"write": b"out"}, TypeError, "not b'out'"),
        ({"read": {"data": False}}, TypeError, "read takes a path"),
        ({"write": ""}, ValueError, "write has '', which is not a path"),
        ({"read": "a\0"}, ValueError, "not a path"),
        ({"hosts": [80]}, TypeError, "hosts takes a host, such as 'example.org', or a list of them, not 80"),
        ({"hosts": "https://a.example/"}, ValueError, "is not a host"),
        ({"hosts": [], "offline": True}, ValueError, "both hosts and offline"),
        ({"offline": "no"}, TypeError, "offline takes True or False, not 'no'"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, text):
    with pytest.raises(error, match=text):
        Grant(**arguments)


def test_a_write_place_must_exist_when_the_grant_is_used(tmp_path):
    grant = Grant(write="later")
    with pytest.raises(FileNotFoundError, match=f"must exist.*{tmp_path}/later"):
        ralx.Executor(capabilities=grant)
    os.mkdir("later")
    ralx.Executor(capabilities=grant).shutdown()


def test_what_each_argument_allows(allowed):
    with ralx.Executor(2) as pool:
        for capabilities, expected in [
            (Grant(), "socket read-data write-data read-out write-out read-home write-home"),
            (Grant(offline=True), "read-data write-data read-out write-out read-home write-home"),
            (Grant(write="out"), "socket read-data read-out write-out read-home"),
            (Grant(write=[]), "socket read-data read-out read-home"),
            (Grant(read="data"), "socket read-data"),
            (Grant(read=[]), "socket"),
            (Grant(read="data/file", write="out"), "socket read-data read-out write-out"),
            (
                [Grant(write=["out", "~"]), "offline", Grant(read="data", write="~")],
                "read-data read-home write-home",
            ),
        ]:
            assert pool.with_options(capabilities=capabilities).submit(allowed).result() == expected


def test_it_is_taken_wherever_profiles_are(allowed):
    grant, expected = Grant(read="data", write="out", offline=True), "read-data read-out write-out"
    with ralx.Session() as session:
        assert session.spawn(allowed, capabilities=grant).result() == expected
        nested = session.spawn(lambda: ralx.spawn(allowed, capabilities=grant).result())
        assert nested.result() == expected
    with ralx.Executor(1, capabilities=grant) as pool:
        assert pool.submit(allowed).result() == expected
        wider = pool.submit(lambda: ralx.spawn(allowed, capabilities=Grant(write="/")).result())
        narrower = pool.submit(lambda: ralx.spawn(allowed, capabilities=Grant(read="data")).result())
        assert (wider.result(), narrower.result()) == (expected, "read-data")


def test_joblib_takes_it(tmp_path):
    program = """
        import joblib, os, ralx
        os.environ["JOBLIB_MULTIPROCESSING"] = "0"  # In a task, its import would try to make a lock.
        ralx.register_joblib()
        with joblib.parallel_config(backend="ralx", n_jobs=1, capabilities=ralx.Grant(write="out")):
            joblib.Parallel()([joblib.delayed(os.mkdir)("out/made")])
            try:
                joblib.Parallel()([joblib.delayed(os.mkdir)("data/made")])
            except ralx.WorkerError as error:
                print(error.type_name, os.path.isdir("out/made"))
    """
    assert output_of(program, tmp_path) == ["PermissionError True"]


def test_a_run_is_confined_and_a_denial_names_the_grant(tmp_path):
    grant, line = Grant(write="out"), sys._getframe().f_lineno
    with ralx.Session(capabilities=grant) as session:
        assert session.run("echo a > out/a; touch out/b").status == 0
        assert session.run("touch data/b").status == 1
        error = session.run("echo a > data/a").error
    assert f"denied by the ralx.Grant at test_grants.py:{line}" in error
    assert f"add '{tmp_path}/data/a', or a folder above it, to `write=`" in error
    assert sorted(os.listdir("out")) == ["a", "b", "file"] and os.listdir("data") == ["file"]


def test_python_has_what_it_needs_under_the_narrowest_grant():
    def task():
        import numpy

        started = subprocess.run([sys.executable, "-c", "import psutil"], check=False)
        return numpy.linalg.det(numpy.eye(2)), numpy.random.default_rng().random() < 1, started.returncode

    with ralx.Executor(1, capabilities=Grant(read=[], offline=True)) as pool:
        assert pool.submit(task).result() == [1, True, 0]


def test_multiprocessing_works_with_something_writable(namespaces):
    def task():
        context = multiprocessing.get_context("fork")
        with context.Pool(1) as pool, context.Manager() as manager:
            return manager.list(pool.map(abs, [-1, -2]))[:]

    with ralx.Executor(1, capabilities=Grant(read=[], write="out")) as pool:
        assert pool.submit(task).result() == [1, 2]
        nested = pool.submit(lambda: ralx.spawn(task, capabilities=Grant(write="out")).result())
        assert nested.result() == [1, 2]


def test_only_the_listed_hosts_are_reached(namespaces):
    def fetch(address):
        from urllib.request import urlopen

        return urlopen(f"http://{address}/data/file", timeout=20).read()

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Quiet) as server, ralx.Executor(1) as pool:
        address = f"127.0.0.1:{server.server_port}"
        closed = pool.with_options(capabilities=Grant(hosts=[])).submit(fetch, address)
        assert closed.exception().type_name == "urllib.error.URLError"
        opened = pool.with_options(capabilities=Grant(hosts=address, read=[])).submit(fetch, address)
        server.timeout = 20
        server.handle_request()
        assert opened.result() == b"data"
