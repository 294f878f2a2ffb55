"""Files that exist to hold secrets, known by their names. No setting lets them through."""

import re

_DATA = r"(?:json|ya?ml|toml|ini|cfg|conf|properties|txt|xml|csv)"
_NAMES = {
    "an environment file": r"\.env(?:[._~-].*)?|.*\.env|\.envrc|\.flaskenv|\.dev\.vars(?:\..*)?",
    "a key or a key store": (
        r"id_(?:rsa|dsa|ecdsa|ed25519)[\w-]*|[\w-]+_(?:rsa|ecdsa|ed25519)|(?:ssh_host_\w+|deploy|private)[_-]key"
        r"|.*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|gpg|pgp|ovpn)"
    ),
    "a file of credentials": (
        r"[._]netrc|\.(?:npmrc|pypirc|pgpass|htpasswd|git-credentials|my\.cnf|s3cfg|boto|vault-token|authinfo|dockercfg)"
        rf"|(?:.*[._-])?(?:secrets?|credentials)(?:\.\w+)?\.{_DATA}|\.?(?:secrets?|credentials)|.*\.secrets?"
        r"|(?:client_secret|service[-_]account).*\.json|kubeconfig|.*\.(?:kubeconfig|tfstate|tfvars|tfvars\.json)"
        r"|\.\w+_history"
    ),
}
_BACKUP = r"(?:~|\.(?:bak|backup|old|orig|save|swp|tmp)| copy)*"
_NAME = re.compile("|".join(f"({names}){_BACKUP}" for names in _NAMES.values()), re.DOTALL)
_FOLDER = re.compile(r"/(?:\.(?:ssh|gnupg|aws|azure|kube|password-store)/|\.docker/config\.json$|run/secrets/)")


def secret_kind(path: str, language_identifier: str = "") -> str | None:
    """What kind of secret file this is, in words, or None. `path` is absolute, with forward slashes."""
    path = path.lower()
    if language_identifier.lower() in ("dotenv", "env"):
        return "an environment file"
    if named := _NAME.fullmatch(path.rpartition("/")[2]):
        return next(kind for kind, name in zip(_NAMES, named.groups(), strict=True) if name)
    return "in a folder of credentials" if _FOLDER.search(path) else None
