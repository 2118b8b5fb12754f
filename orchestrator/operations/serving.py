"""Installing `triago serve` as a service, and removing it. The service's file is given no secret."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import config
from orchestrator.credentials import dotenv_in
from orchestrator.dispatch.service import ManagerError, manager_of
from orchestrator.dispatch.service import Page as Page
from orchestrator.dispatch.service import Service as Service
from orchestrator.domain.problem import ConfigError, Problem, Remedy
from orchestrator.domain.task import Actor
from orchestrator.home import DATABASE_URL, DATABASE_URL_FILE, PYTHON, Home
from orchestrator.locks import poll
from orchestrator.operations.permissions import require_person
from orchestrator.secrecy.known import is_secret, passwords_in, secrets_in
from orchestrator.store import backend_of

_START_SECONDS = 30
# The shell's variables that say where things are, or how to reach them.
_CARRIED = re.compile(
    r"(HERMES|TRIAGO)_\w+|\w+_BASE_URL|(?i:(https?|all|no)_proxy)|XDG_(CONFIG|DATA|CACHE|STATE)_HOME|LANG|LC_ALL|TZ|SHELL"
    r"|GH_(HOST|CONFIG_DIR)|CLAUDE_CONFIG_DIR|CODEX_HOME|GNUPGHOME|GIT_CONFIG_GLOBAL|PYTHONPATH|JAVA_HOME"
    r"|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE"
)
_NAMES_A_FILE = re.compile(r"\w+_(HOME|DIR|FILE|DB|ROOT|BUNDLE|CERTS)")
_OF_GH = re.compile(r"(GH|GITHUB)_(ENTERPRISE_)?TOKEN")
_PAGE_TOKEN = "HERMES_DASHBOARD_SESSION_TOKEN"


@dataclass
class Installed:
    file: Path
    manager: str
    is_update: bool
    # What has accepted the file, if anything could check it.
    validated_by: str | None
    # None if the service is not running. `problem` then says why.
    page: Page | None = None
    problem: str = ""
    warnings: list[str] = field(default_factory=list)


def install(home: Home, actor: Actor, arguments: Sequence[str]) -> Installed:
    """Writes the service, which runs `triago ARGUMENTS`, and starts it. One that is running is restarted."""
    require_person(actor, "install a service")
    service, variables = Service(home), _variables(home)
    manager, running = manager_of(service), service.page()
    if Home.locate(variables).database_url != home.database_url:
        raise ConfigError(
            f"{DATABASE_URL} is set only in this shell, so the service would use other boards. "
            f"Put it in {home.root / '.env'}, or in a file that {DATABASE_URL_FILE} names."
        )
    # A service that cannot read its settings would only fail out of sight.
    dispatches = config.load(home).kanban.dispatch_in_gateway
    home.ensure()
    service.prepare_log()
    is_update, is_run_by_hand = manager.file.exists(), not running and backend_of(home).is_taken(home.daemon_lock)
    manager.write([*PYTHON, "orchestrator", *arguments], variables)
    done, given = Installed(manager.file, manager.label, is_update, manager.validate()), set[str]()
    try:
        given = manager.given_variables()
        manager.restart()
    except ManagerError as error:
        by_hand = Remedy("serve", purpose="To run it by hand")
        done.problem = str(Problem.of("no_manager", f"{manager.label} could not start it: ", error, ".", by_hand))
    else:
        done.page = poll(lambda: page if (page := service.page()) != running else None, _START_SECONDS, pause=0.05)
        done.problem = "" if done.page else f"It has not started in {_START_SECONDS} s. See {manager.where_to_look}"
    done.warnings += _left_behind(home, variables.keys() | given)
    if not dispatches:
        done.warnings.append("kanban.dispatch_in_gateway is off, so the service serves the page and starts no work.")
    if is_run_by_hand and done.page:
        done.warnings.append(
            "Another dispatcher is running too, which does no harm. If you started it by hand, you can end it: "
            "the service adopts its workers."
        )
    return done


def uninstall(home: Home, actor: Actor) -> Path | None:
    """Stops the service, whose workers go on. Returns the file that was removed, if there was one."""
    require_person(actor, "remove a service")
    service = Service(home)
    manager = manager_of(service)
    if not manager.file.exists():
        return None
    try:
        manager.stop()
    except ManagerError as error:
        if service.page():
            raise ManagerError("The service is running, and could not be stopped: ", error) from None
    manager.remove()
    service.forget_page()
    return manager.file


def _variables(home: Home) -> dict[str, str]:
    carried = {
        # The service starts in another folder.
        name: str(Path(value).expanduser().absolute()) if value and _NAMES_A_FILE.fullmatch(name) else value
        for name, value in sorted(home.environ.items())
        if _CARRIED.fullmatch(name) and not _holds_secret(name, value)
    }
    # A relative entry would find programs in whichever repository a worker is in.
    folders = [folder for folder in os.get_exec_path(home.environ) if folder.startswith("/")]
    own = home.root / "profiles" / home.profile if home.profile else home.root
    return carried | {"PATH": os.pathsep.join(dict.fromkeys(folders)), "HERMES_HOME": str(own)}


def _holds_secret(name: str, value: str) -> bool:
    return bool(value) and (is_secret(name, value) or any(passwords_in(value)))


def _left_behind(home: Home, available: set[str]) -> Iterator[str]:
    """What the shell has that the service will lack."""
    shell = {name: value for name, value in home.environ.items() if value and name not in available}
    keys = {*secrets_in(shell).values(), *filter(_CARRIED.fullmatch, shell)}
    proxies = {name for name in keys if name.lower().endswith("_proxy")}
    if of_gh := sorted(filter(_OF_GH.fullmatch, shell)):
        yield f"The service will not have {', '.join(of_gh)}. To store a login, unset it and run `gh auth login`."
    saved = {name for folder in home.setting_folders for name in dotenv_in(folder)}
    if others := sorted(keys - saved - proxies - {*of_gh, _PAGE_TOKEN}):
        yield (
            f"These are set only in this shell, and no secret is written to the service's file: {', '.join(others)}. "
            f"Put a model's or a chat's key in {home.setting_folders[0] / '.env'}, "
            "and one that an agent needs in its profile's .env."
        )
    if proxies:
        yield f"The service will not have {', '.join(sorted(proxies))}, since the address holds a password."
    if _PAGE_TOKEN in shell:
        yield f"The service will not have {_PAGE_TOKEN}. It keeps a token of its own."
    if "SSH_AUTH_SOCK" in shell:
        yield (
            "The service will not have your ssh-agent, which a push or a signature may need. "
            "Run this at each login, and then restart it: systemctl --user import-environment SSH_AUTH_SOCK"
        )
