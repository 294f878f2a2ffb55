"""Files that exist to hold secrets, known by their names. No setting lets them through."""

import re
from functools import lru_cache
from itertools import islice

_DATA = r"(?:json|ya?ml|toml|ini|cfg|conf|properties|txt|xml|csv)"
_STAGE = r"(?:local|dev|development|test|staging|prod|production)"
_NAMES = {
    "an environment file": (
        rf"\.env(?:rc)?(?:[._~-].*)?|(?:.*\.|_)?env|(?:.*\.)?env\.{_STAGE}|\.flaskenv|\.renviron|\.dev\.vars(?:\..*)?"
    ),
    "a key or a key store": (
        r"id_(?:rsa|dsa|ecdsa|ed25519)[\w-]*|[\w-]+_(?:rsa|ecdsa|ed25519)|(?:ssh_host_\w+|deploy|private|api)[_-]key"
        r"|.*\.(?:pem|key|der|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|gpg|pgp|ovpn)|wg\d+\.conf"
        r"|.*(?:private|secret).*\.asc|key(?:store)?\.properties"
    ),
    "a file of credentials": (
        r"[._]netrc|\.(?:npmrc|pypirc|pgpass|htpasswd|git-credentials|my\.cnf|s3cfg|boto|vault-token|authinfo|dockercfg)"
        r"|\.(?:htdigest|mylogin\.cnf|pg_service\.conf|smbcredentials|terraformrc|vault[_-]pass(?:word)?)"
        r"|(?:pgpass|rclone)\.conf|(?:auth|token|local\.settings)\.json|passwords?\.(?:txt|csv)"
        rf"|(?:.*[._-])?(?:secrets?|credentials)(?:\.\w+)?\.{_DATA}|\.?(?:secrets?|credentials)|.*\.secrets?"
        r"|(?:client_secret|service[-_]?account|.*firebase-adminsdk).*\.json"
        r"|kubeconfig|.*\.(?:kubeconfig|tfstate|tfvars|tfvars\.json)|\.\w+_history"
    ),
}
_NAME = re.compile("|".join(f"({names})" for names in _NAMES.values()), re.DOTALL)
# What editors, browsers, file managers, sync tools and people add to a copy's name: at its start, at its end, or
# before its extension. They write "copy" in the user's language, so the marks are known by their form.
_COPY_MARKS = (
    re.compile(r"^(?:#|\._|~\$?|\w+(?: \(\d+\))? (?:of|de|di|von|van|af|av) |(?:copy|old|backup)[_-])"),
    re.compile(r"(?:[~#]|\.(?:bak|backup|bk|old|orig|save|sw[op]|tmp|txt|example|sample|template|dist|j2|copy|\d+))$"),
    re.compile(r"(?:\.(?:crdownload|download|part)|\.~\d+)$|\.sync-conflict-[\w-]+"),
    re.compile(r" ?[(\uff08\[][^()\[\]]*[)\uff09\]]|(?<=.) [^.]*(?=(?:\.[^. ]+)*$)|[^\0-\x7f]+(?=(?:\.\w+)*$)"),
    re.compile(r"(?:[_-](?:copy|old|new|bak|backup|orig)|[_-]?\d+)(?=(?:\.\w+)?$)"),
)
_MAX_NAME_CHARACTERS = 255
_MAX_ORIGINALS = 64
_FOLDER = re.compile(
    r"/(?:(?:\.(?:ssh|gnupg|aws|azure|kube|password-store)|run/secrets|\.config/(?:gcloud|sops))/"
    r"|(?:\.docker/config\.json|gh/hosts\.yml|huggingface/(?:stored_)?tokens?|kogd/(?:keys|team)\.json|etc/shadow)$)"
)


@lru_cache(maxsize=256)
def _originals(name: str) -> tuple[str, ...]:
    """The name, and every name that it may be a backup or a copy of."""
    names = [name]
    for each in islice(names, _MAX_ORIGINALS):  # the list grows meanwhile
        names += {mark.sub("", each, count=1) for mark in _COPY_MARKS}.difference(names)
    return tuple(names)


@lru_cache(maxsize=256)
def secret_kind(path: str, language_identifier: str = "") -> str | None:
    """What kind of secret file this is, in words, or None. `path` is absolute, with forward slashes."""
    path = path.lower()
    if language_identifier.lower() in ("dotenv", "env"):
        return "an environment file"
    for original in _originals(path.rpartition("/")[2][-_MAX_NAME_CHARACTERS:]):
        if named := _NAME.fullmatch(original):
            return next(kind for kind, name in zip(_NAMES, named.groups(), strict=True) if name)
    return "in a folder of credentials" if _FOLDER.search(path) else None
