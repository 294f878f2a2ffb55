"""Checks of this machine's install, settings and key files."""

import importlib
import platform
import shutil

import zmq

from kogd import __version__, launcher
from kogd.config import paths
from kogd.config.settings import DEFAULT_SOURCE, Settings
from kogd.doctor.findings import Finding
from kogd.errors import one_line
from kogd.keys import KeyStore
from kogd.keys.membership import load_membership


def check_install() -> Finding:
    try:
        from kogd_lsp.languages import LANGUAGES

        importlib.import_module("kogd_lsp.server")
        for language in LANGUAGES:
            importlib.import_module(language.grammar.partition(":")[0])
    except Exception as error:
        return Finding("FAIL", f"the language server cannot start ({one_line(error)}); reinstall kogd")
    if not zmq.has("curve"):
        return Finding("FAIL", "this build of pyzmq cannot encrypt; reinstall pyzmq from its wheel")
    engine = "with the engine" if launcher.has_engine() else "without the engine, as suits a team's client"
    facts = f"kogd {__version__} {engine}; Python {platform.python_version()} on {platform.system()}"
    if shutil.which("kogd") is None:
        return Finding("note", f"{facts}; `kogd` is not on PATH, so give your editor its full path")
    return Finding("ok", facts)


def check_settings(settings: Settings) -> Finding:
    chosen = [f"{name} from {each.source}" for name, each in settings.choices.items() if each.source != DEFAULT_SOURCE]
    return Finding("ok", ", ".join(chosen) or f"all are at their defaults; yours go in {paths.config_files()[0]}")


def check_keys(settings: Settings) -> Finding:
    store, facts = KeyStore(), []
    if (membership := load_membership()) is not None:
        facts.append(f"joined {membership.address} as {membership.user}")
        if settings.connect not in (None, membership.address):
            return Finding("note", f"{facts[0]}, but the setting connect comes first, and is {settings.connect}")
    kinds = [each.kind for each in store.credentials()]
    if settings.listen_tcp is not None and "key" not in kinds:
        return Finding("note", f"nobody has a key to {settings.listen_tcp}; run `kogd keys add NAME`")
    if kinds:
        facts.append(f"users: {store.user_count()}, keys: {kinds.count('key')}, tokens: {kinds.count('token')}")
    return Finding("ok", "; ".join(facts) or "none, and only a team needs any")
