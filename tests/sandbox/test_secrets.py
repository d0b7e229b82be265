"""`no-secrets`: what it hides, and from which of ralx's parts."""

import os
from pathlib import Path

import pytest

import ralx as api
from harness import ralx
from ralx.host.profiles import load
from ralx_workers.sandbox import secret_files
from ralx_workers.sandbox.judge import FileRules
from ralx_workers.sandbox.policy import Layer, Secrets
from ralx_workers.sandbox.secret_variables import looks_secret, socket_in, without_secrets
from sandbox.machines import MACHINES, Site


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("home/.ssh", "project", "temp"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "home/.ssh/id").write_text("classified\n")
    for name in [name for name in os.environ if name.startswith("XDG_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    monkeypatch.setenv("DEPLOY_TOKEN", "classified")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "home"


def write(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_variables_are_judged_by_name_and_by_value():
    secret = """
        GITHUB_TOKEN AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID OPENAI_API_KEY PGPASSWORD MYSQL_PWD DB_PASS
        npm_config__authToken AZURE_DEVOPS_PAT STRIPE_KEY apikey SENTRY_DSN SSH_AUTH_SOCK GPG_AGENT_INFO
        DBUS_SESSION_BUS_ADDRESS GOOGLE_APPLICATION_CREDENTIALS DOCKER_AUTH_CONFIG OP_SESSION_me KEY2 SSHPASS
    """
    innocent = """
        KEYMAP TOKENIZERS_PARALLELISM GIT_AUTHOR_NAME PWD OLDPWD PATH KEYTIMEOUT MONKEY COMPASS_HOME
        PYTHON_KEYRING_BACKEND GIT_CONFIG_KEY_0 XDG_SESSION_TYPE SSL_CERT_FILE SSH_TTY
        MAX_TOKENS CLAUDE_MAX_OUTPUT_TOKENS
    """
    assert [name for name in secret.split() if not looks_secret(name, "x")] == []
    assert [name for name in innocent.split() if looks_secret(name, "x")] == []
    values = (
        *(
            "postgres://me:pw@db/x",
            "redis://:pw@db",
            "-----BEGIN RSA PRIVATE KEY-----\nAA",
            "ghp_" + "a" * 36,
        ),
        *(
            "Server=a;Password=b",
            '{"token": "a"}',
            "Authorization: Basic eA==",
            f"https://{'a' * 40}@example.org",
        ),
    )
    assert [value for value in values if not looks_secret("A", value)] == []
    values = (
        *(
            "http://proxy:3128",
            "ssh://git@example.org:22/a",
            "http://a:80/b@c",
            "-----BEGIN CERTIFICATE-----",
        ),
        "/opt/task-runner-with-a-very-long-name/bin:/opt/sk-learn-and-other-long-names",
    )
    assert [value for value in values if looks_secret("A", value)] == []


def test_a_variable_stays_only_if_every_layer_allows_it():
    env = {"A_KEY": "1", "B_KEY": "2", "C": "3", "GIT_CONFIG_VALUE_0": "Authorization: x"}
    grant = Layer(secrets=Secrets((), ("A_KEY", "B_KEY"))), Layer(), Layer(secrets=Secrets((), ("A_KEY",)))
    assert without_secrets(grant, env) == {"A_KEY": "1", "C": "3", "GIT_CONFIG_VALUE_0": ""}
    assert without_secrets((Layer(),), env) == env
    assert socket_in("DBUS_SESSION_BUS_ADDRESS", "unix:path=/no/bus,guid=1") == "/no/bus"
    assert socket_in("GPG_AGENT_INFO", "/no/S:0:1") == "/no/S" and socket_in("A_KEY", "/no") is None


def test_the_list_follows_links_and_variables_and_spares_settings(home, tmp_path, monkeypatch):
    hidden = [
        *(write(home / name) for name in (".mozilla/p/logins", ".cargo/credentials.toml", ".python_history")),
        *(write(tmp_path / name) for name in ("dots/netrc", "dots/key", "k1", "k2", "conf/gh/hosts.yml")),
        write(home / ".m2/settings.xml", "<password>a</password>"),
        home / ".aws/made-later",
        home / ".local/state/ralx/sessions/default/journal.db",
    ]
    shown = [
        *(write(home / name) for name in (".gitconfig", ".config/git/config", ".cargo/config.toml", "notes")),
        write(home / ".config/pip/pip.conf", "index-url = https://example.org"),
        write(tmp_path / "dots/vimrc"),
        Path(os.devnull),
    ]
    (home / ".netrc").symlink_to(tmp_path / "dots/netrc")
    (home / ".ssh/linked").symlink_to(tmp_path / "dots/key")
    (home / ".bash_history").symlink_to(os.devnull)
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/k1:{tmp_path}/k2")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "conf"))
    monkeypatch.setenv("GNUPGHOME", str(home))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", '{"key": "classified"}')
    (layer,) = load(["no-secrets"], ".")
    rules = FileRules((layer,))
    assert [path for path in hidden if not rules.judge("read", str(path))] == []
    assert [path for path in shown if rules.judge("read", str(path))] == []
    assert "classified" not in repr(layer) and os.devnull not in layer.secrets.paths
    assert bool(rules.judge("read", "/etc/shadow")) == (os.geteuid() == 0)

    monkeypatch.setenv("HOME", str(tmp_path / "there"))
    rules = FileRules(secret_files.with_this_machines((layer,)))
    assert rules.judge("read", f"{tmp_path}/there/.ssh/id") and rules.judge("read", f"{home}/.ssh/id")


def test_neither_a_script_nor_its_commands_and_workers_get_a_secret(home):
    write(home / ".ssh/m.ral", "let x = 1")
    Path("link").symlink_to(home / ".ssh/id")
    reads = (
        "~/.ssh/id",
        "link",
        f"/proc/self/root{home}/.ssh/id",
        "/proc/self/environ",
        "/proc/thread-self/environ",
    )
    acts = [
        *(f"from-string < {path}" for path in (*reads, "/proc/self/mem")),
        *("use ~/.ssh/m.ral", "list-dir ~/.ssh", "echo x > ~/.ssh/id", "echo x > ~/.netrc"),
    ]
    script = "\n".join(f"try {{ {act}; echo allowed }} {{ |e| echo $e[message] }}" for act in acts)
    script += """
        echo !{length !{glob '~/.ssh/*'}} !{has !{env} DEPLOY_TOKEN}
        let look = { sh -c 'cat ~/.ssh/id /proc/$PPID/environ 2>&-; echo "[$DEPLOY_TOKEN] $KEPT_KEY"' }
        !$look
        await !{spawn { !$look > seen }}
        cat seen
        within [env: [DEPLOY_TOKEN: own]] { !$look }
        par { |n| return $n } [1] [resume: done.db]
    """
    flags = "--capabilities", "no-secrets", "--allow-env", "KEPT_KEY"
    ran = ralx(*flags, "-c", script, env={"KEPT_KEY": "kept"})
    lines = ran.stdout.splitlines()
    assert ran.status == 0, ran.stderr
    assert [line for line in lines[: len(acts)] if "the profile no-secrets" not in line] == []
    assert lines[len(acts) :] == ["0 false", "[] kept", "[] kept", "[own] kept"]
    assert (home / ".ssh/id").read_text() == "classified\n"


def look(name="DEPLOY_TOKEN"):
    from ralx.api import in_worker

    try:
        key = Path("~/.ssh/id").expanduser().read_text()
    except PermissionError:
        key = None
    initial = Path("/proc/self/environ").read_bytes()
    inherited = os.popen(f"echo ${name}").read().strip()
    return [
        key,
        os.environ.get(name),
        inherited,
        b"classified" in initial,
        b"classified" in in_worker._INHERITED,
    ]


def test_a_callable_gets_no_secret_but_what_its_caller_sets(home):
    with api.Executor(1) as pool:
        assert pool.submit(look).result() == ["classified\n", "classified", "classified", True, True]
        hiding = pool.with_options(capabilities="no-secrets")
        assert hiding.submit(look).result()[:4] == [None, None, "", False]
        given = hiding.with_options(env={"DEPLOY_TOKEN": "classified"})
        assert given.submit(look).result()[:3] == [None, "classified", "classified"]
    with api.Executor(1, capabilities="workspace,no-secrets") as pool:
        assert pool.submit(look).result() == [None, None, "", False, False]
        cache = pool.submit(lambda: os.mkdir(path := os.environ["UV_CACHE_DIR"]) or path).result()
        assert Path(cache).is_dir() and cache.startswith(f"{home}/.cache/ralx/")
    with api.Session(capabilities="no-secrets") as session:
        assert session.spawn(look).result() == [None, None, "", False, False]
    assert os.environ["DEPLOY_TOKEN"] == "classified"


@pytest.mark.parametrize("machine", ["this-user", "no-namespaces"])
def test_temporary_files_and_new_caches_work_beside_a_secret(machine):
    with Site(MACHINES[machine]) as site:
        cookie = site.root / "tmp/cookie"
        cookie.write_text("classified\n")
        (site.work / ".ssh").mkdir()
        (site.work / ".ssh/id").symlink_to(cookie)
        site.script(
            "use",
            'cache=${npm_config_cache:-$HOME/.npm} && mkdir "$cache" || exit\n'
            'for f in "$(mktemp)" "$cache/entry"; do echo kept > "$f" && cat "$f" && rm "$f" || exit; done\n'
            f"! cat {cookie}",
        )
        ran = site.ralx("--capabilities", "workspace,no-secrets", "-c", "sh use")
        assert (ran.status, ran.stdout) == (0, "kept\nkept\n"), ran.stderr
