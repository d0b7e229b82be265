"""Where credentials are usually kept. The host lists them, and a cluster's machine adds its own."""

import os
import pwd
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from ralx_workers.sandbox.paths import is_under, outermost
from ralx_workers.sandbox.policy import Grant
from ralx_workers.system import paths_in

_FOLDERS = {
    "HOME": "",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
    "CARGO_HOME": ".cargo",
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "DOCKER_CONFIG": ".docker",
    "GRADLE_USER_HOME": ".gradle",
    "HF_HOME": ".cache/huggingface",
    "ZDOTDIR": "",
}
"""Each variable moves a folder from this place under the home directory."""

_ALWAYS = {
    "HOME": ".ssh .gnupg .aws .azure .kube .netrc .git-credentials .npmrc .pypirc .bash_history",
    "XDG_CONFIG_HOME": "gcloud gh",
    "XDG_STATE_HOME": "ralx",
    "DOCKER_CONFIG": "config.json",
    "ZDOTDIR": ".zsh_history",
}
"""These are hidden even if they appear later. Each costs every command a look, so the rest must exist now."""

_IF_PRESENT = {
    "HOME": """
        .oci .aliyun .bluemix .boto .s3cfg .passwd-s3fs
        .gsutil .mc .databrickscfg .snowflake .snowsql .dbt/profiles.yml
        .vault-token .terraformrc .terraform.d/credentials.tfrc.json .pulumi/credentials.json .fly/config.yml
        .minikube/certs .minikube/profiles .minikube/ca.key .talos
        .chef .cloudflared .wrangler/config .modal.toml
        .authinfo .authinfo.gpg _netrc .git-credential-cache .subversion/auth .cvspass .dockercfg
        .gem/credentials .m2/settings-security.xml .ivy2/.credentials .sbt/.credentials .composer/auth.json
        .hex/hex.config .pub-cache/credentials.json .huggingface
        .kaggle .conda/tokens .rattler/credentials.json
        .pgpass .pg_service.conf .postgresql .my.cnf
        .mylogin.cnf .mongodb .msmtprc .fetchmailrc .smbcredentials
        .password-store .pki .gnome2/keyrings .1password .putty .Xauthority .age .ecryptfs
        .claude.json .claude.json.backup .gemini/oauth_creds.json .gemini/.env .qwen/oauth_creds.json
        .mozilla .thunderbird .librewolf .waterfox .zen
        snap/firefox snap/chromium snap/brave snap/opera snap/thunderbird snap/bitwarden
        .var/app/org.mozilla.firefox .var/app/org.mozilla.Thunderbird .var/app/com.google.Chrome
        .var/app/org.chromium.Chromium .var/app/com.brave.Browser .var/app/com.microsoft.Edge
        .var/app/io.gitlab.librewolf-community .var/app/com.bitwarden.desktop .var/app/org.keepassxc.KeePassXC
        .history .sh_history .ash_history .bash_sessions .python_history .node_repl_history .irb_history
        .psql_history .mysql_history .mariadb_history .sqlite_history .rediscli_history .dbshell .Rhistory
        .php_history .lesshst .viminfo .ipython/profile_default/history.sqlite .julia/logs/repl_history.jl
    """,
    "XDG_CONFIG_HOME": """
        git/credentials hub glab-cli tea github-copilot doctl hcloud linode-cli scw openstack rclone netlify
        .wrangler/config configstore helm/repositories.yaml helm/registry argocd containers/auth.json sops
        pypoetry/auth.toml composer/auth.json gem/credentials dart/pub-credentials.json op 1Password keepassxc
        Bitwarden gopass anthropic mozilla google-chrome google-chrome-beta google-chrome-unstable chromium
        BraveSoftware microsoft-edge vivaldi opera Slack discord Signal Code/User/globalStorage
        Cursor/User/globalStorage cursor/auth.json nushell/history.txt nushell/history.sqlite3
    """,
    "XDG_DATA_HOME": """
        keyrings kwalletd python_keyring gopass pki uv/credentials gem/credentials com.vercel.cli
        opencode/auth.json containers/storage/secrets jupyter/runtime qutebrowser epiphany
        fish/fish_history atuin mcfly xonsh/history_json powershell/PSReadLine
    """,
    "XDG_STATE_HOME": "bash/history zsh/history python_history lesshst nvim/shada",
    "XDG_CACHE_HOME": "git/credential mozilla google-chrome chromium huggingface/token",
    "CARGO_HOME": "credentials credentials.toml",
    "CLAUDE_CONFIG_DIR": ".credentials.json .claude.json history.jsonl backups",
    "CODEX_HOME": "auth.json history.jsonl",
    "DOCKER_CONFIG": "trust contexts/tls machine key.pem",
    "HF_HOME": "token stored_tokens",
    "ZDOTDIR": ".zhistory .histfile .zsh_sessions",
}

_IF_THEY_HOLD_A_LOGIN = {
    "HOME": """
        .m2/settings.xml .yarnrc .yarnrc.yml .bunfig.toml .pip/pip.conf .condarc .bundle/config
        .nuget/NuGet/NuGet.Config .hgrc .curlrc .wgetrc .aider.conf.yml .env
    """,
    "XDG_CONFIG_HOME": "pip/pip.conf uv/uv.toml pnpm/rc pdm/config.toml",
    "GRADLE_USER_HOME": "gradle.properties",
}
"""Mostly these hold settings, such as a mirror, and some tools do not start if they cannot read them."""
_LOGIN = (
    rb"(?i)passw|passphrase|token|secret|credential|api.?key|_auth|authid|authoriz"
    rb"|://[^/\s]+@|^bundle_\w+__.*:.*:"
)

_VARIABLES = """
    GNUPGHOME PASSWORD_STORE_DIR AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE AWS_WEB_IDENTITY_TOKEN_FILE
    AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE GOOGLE_APPLICATION_CREDENTIALS CLOUDSDK_CONFIG AZURE_CONFIG_DIR
    AZURE_FEDERATED_TOKEN_FILE KUBECONFIG REGISTRY_AUTH_FILE GH_CONFIG_DIR NETRC NPM_CONFIG_USERCONFIG
    npm_config_userconfig UV_CREDENTIALS_DIR HF_TOKEN_PATH RCLONE_CONFIG SOPS_AGE_KEY_FILE PGPASSFILE
    PGSERVICEFILE ANSIBLE_VAULT_PASSWORD_FILE CREDENTIALS_DIRECTORY KRB5CCNAME XAUTHORITY
    HISTFILE PYTHON_HISTORY NODE_REPL_HISTORY PSQL_HISTORY MYSQL_HISTFILE
"""
"""Each names secrets, with colons between them."""

_IN_THE_RUNTIME_FOLDER = "containers/auth.json keyring gnupg"
_OF_THE_MACHINE = "/run/secrets /var/run/secrets /run/credentials"
_FOR_ROOT = """
    /etc/shadow /etc/shadow- /etc/gshadow
    /etc/gshadow- /etc/security/opasswd /etc/ssl/private /etc/pki/tls/private
    /etc/krb5.keytab /etc/wireguard /etc/NetworkManager/system-connections /etc/kubernetes /etc/rancher
    /dev/mem /dev/kmem
"""


def listed(env: Mapping[str, str], cwd: str) -> tuple[str, ...]:
    """Each path as written and as resolved."""
    homes = [*dict.fromkeys(home for home in (env.get("HOME", ""), _own_home()) if os.path.isabs(home))]
    always = [*_places(_ALWAYS, homes[:1], env)]
    if os.geteuid() == 0:
        homes += filter(os.path.isdir, ("/root", *paths_in("/home")))
    maybe = [*_places(_ALWAYS, homes, env), *_places(_IF_PRESENT, homes, env), *_of_the_machine(env)]
    # A value that names no file may be the secret itself, and a journal keeps this list.
    for name in _VARIABLES.split():
        maybe += [os.path.join(cwd, part) for part in env.get(name, "").split(":") if part]
    found = [*always, *filter(_may_be_there, maybe)]
    found += filter(_holds_a_login, _places(_IF_THEY_HOLD_A_LOGIN, homes, env))
    for home in homes:  # Keys are often links into a repository of dotfiles.
        found += [key for key in paths_in(f"{home}/.ssh") if os.path.islink(key) and os.path.isfile(key)]
    spellings = {spelling for path in found for spelling in (os.path.normpath(path), os.path.realpath(path))}
    # A history is often a link to /dev/null, and a variable may name a folder that holds far more.
    needed = (os.devnull, *map(os.path.realpath, homes))
    return tuple(outermost(path for path in spellings if not any(is_under(kept, path) for kept in needed)))


def with_this_machines(grant: Grant) -> Grant:
    """For a grant that was made earlier, or on another machine, where the home may be elsewhere."""
    if all(layer.secrets is None for layer in grant):
        return grant
    own = listed(os.environ, "/")
    return tuple(
        layer._replace(secrets=secrets._replace(paths=tuple(outermost((*secrets.paths, *own)))))
        if (secrets := layer.secrets) is not None
        else layer
        for layer in grant
    )


def _places(table: Mapping[str, str], homes: Iterable[str], env: Mapping[str, str]) -> Iterator[str]:
    """The usual place counts even if a variable has moved the folder."""
    for variable, names in table.items():
        folders = [*(os.path.join(home, _FOLDERS[variable]) for home in homes), env.get(variable, "")]
        for folder in dict.fromkeys(os.path.normpath(folder) for folder in folders if os.path.isabs(folder)):
            yield from (f"{folder.rstrip('/')}/{name}" for name in names.split())


def _own_home() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_dir
    except KeyError:
        return ""


def _of_the_machine(env: Mapping[str, str]) -> Iterator[str]:
    runtime = env.get("XDG_RUNTIME_DIR", "")
    runtime = runtime if os.path.isabs(runtime) else f"/run/user/{os.geteuid()}"
    yield from (f"{runtime}/{name}" for name in _IN_THE_RUNTIME_FOLDER.split())
    yield from _OF_THE_MACHINE.split()
    if os.geteuid() == 0:
        yield from _FOR_ROOT.split()
        yield from (path for path in paths_in("/etc/ssh") if path.endswith("_key"))
    # A disk holds every file.
    for path in paths_in("/dev"):
        with suppress(OSError):
            if stat.S_ISBLK(os.lstat(path).st_mode) and os.access(path, os.R_OK):
                yield path


def _may_be_there(path: str) -> bool:
    """A command may have closed a folder, in order to open it again in a later session."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _holds_a_login(path: str) -> bool:
    """A file that is closed counts, for the same reason."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return False
        with open(path, "rb") as file:
            return bool(re.search(_LOGIN, file.read(2**20), re.MULTILINE))
    except OSError as error:
        return isinstance(error, PermissionError)
