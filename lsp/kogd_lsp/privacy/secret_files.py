"""Files that exist to hold secrets, known by their names. No setting lets them through."""

import re

_DATA = r"(?:json|ya?ml|toml|ini|cfg|conf|properties|txt|xml|csv)"
_STAGE = r"(?:local|dev|development|test|staging|prod|production)"
_NAMES = {
    "an environment file": (
        rf"\.env(?:rc)?(?:[._~-].*)?|.*\.env|(?:.*\.)?env\.{_STAGE}|\.flaskenv|\.renviron|\.dev\.vars(?:\..*)?"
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
# What editors, people and templates add to a name.
_COPY = r"(?:[~#]|\.(?:bak|backup|old|orig|save|swp|tmp|txt|example|sample|template|j2|\d+)| copy)*"
_NAME = re.compile("|".join(f"#?({names}){_COPY}" for names in _NAMES.values()), re.DOTALL)
_FOLDER = re.compile(
    r"/(?:(?:\.(?:ssh|gnupg|aws|azure|kube|password-store)|run/secrets|\.config/(?:gcloud|sops))/"
    r"|(?:\.docker/config\.json|gh/hosts\.yml|huggingface/(?:stored_)?tokens?|kogd/(?:keys|team)\.json|etc/shadow)$)"
)


def secret_kind(path: str, language_identifier: str = "") -> str | None:
    """What kind of secret file this is, in words, or None. `path` is absolute, with forward slashes."""
    path = path.lower()
    if language_identifier.lower() in ("dotenv", "env"):
        return "an environment file"
    if named := _NAME.fullmatch(path.rpartition("/")[2]):
        return next(kind for kind, name in zip(_NAMES, named.groups(), strict=True) if name)
    return "in a folder of credentials" if _FOLDER.search(path) else None
