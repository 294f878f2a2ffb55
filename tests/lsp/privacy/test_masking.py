"""Every credential here is made up: it says FAKE, or is Base64 of hashed numbers."""

import base64
import hashlib
import random
import re
import sysconfig
import textwrap
import time
from pathlib import Path

import pytest

from kogd_lsp.privacy.masking.masker import Masker, mask_window, redact
from kogd_lsp.privacy.masking.placeholders import PLACEHOLDER, Placeholders

FAKE = "FAKE0fake1FAKE2fake3FAKE4fake5FAKE6fake"


def noise(size_bytes, seed=0):
    return base64.b64encode(hashlib.shake_256(bytes([seed])).digest(size_bytes)).decode()


KEY_LINES = textwrap.wrap(noise(400), 64)
BEGIN, END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))

ISSUERS = ["ghp_", "github_pat_", "glpat-", "xoxb-", "sk_live_", "AIza", "sk-", "sk-ant-", "hf_", "npm_", "pypi-Ag"]
# «» mark what must be hidden, and all else must stay.
CODE = [
    *(f'client = connect("«{issuer}{FAKE}»")' for issuer in ISSUERS),
    "# the id is «AKIA" + "FAKEFAKEFAKEFAKE», in the console",
    f'send("«eyJ{FAKE}.eyJ{FAKE}.{FAKE}»")',
    f'blob = "«{noise(30)}»"',
    f'text = "one\\n«ghp_{FAKE}»"',
    'password = "«fake»"',
    "DB_PASSWORD = '«a fake pass phrase»'",
    'SECRET_KEY = "«fake-secret-password»"  # change it',
    'connect(user="bob", password="«fake\\"word»", port=1)',
    'password: str | None = b"«fake»"',
    '{"apiKey": "«fake»", "user": "bob"}',
    '"{\\"password\\": \\"«fake»\\"}"',
    'os.environ["GITHUB_TOKEN"] = "«fake»"',
    'os.getenv("DB_PASSWORD", "«fake»")',
    'SECRET_KEY = (\n    "«fake»"\n)',
    'const clientSecret =\n  "«fake»";',
    "const authToken = `«fake»`;",
    'dbPass := "«fake»"',
    'var password string = "«fake»"',
    'const PASSWORD: &\'static str = "«fake»";',
    'let password = String::from("«fake»");',
    'char wifi_password[] = "«fake»";',
    '#define WIFI_PASSWORD "«fake»"',
    'source.setPassword("«fake»");',
    "'password' => '«fake»',",
    'if password == "«fake»":',
    'password = """«fake»"""',
    *(f'connect("bob", password="«{first}fake»")' for first in "),;. "),
    "# don't keep: password = '«fake»'",
    'password = "«пароль-🔑-fake»"',
    'token = "«fake1234fake»"',
    'SERVICE_TOKEN = "«fake-token-value»"',
    'db_pw = "«fake»"',
    'const key = process.env.API_KEY || "«fake»";',
    'run(["curl", "-H", "X-Api-Key: «fake»"])',
    'key = "«fa4e0c1d2e3f4a5b6c7d8e9f0a1b2c3d»"',
    'url = "postgres://bob:«fake@word»@db.example/app"',
    'url = "redis://:«fake»@db.example"',
    'url = "https://api.example/v1?api_key=«fake»&page=2"',
    'text = "Server=db;Password=«fake»;Pooling=true"',
    'run("tool --password=«fake» --fast")',
    'headers = {"Authorization": "Bearer «fake1234fake»"}',
    'hook = "https://hooks.slack.com/services/«TFAKE/BFAKE/fake»"',
    "<password>«fake»</password>",
    "export DB_PASSWORD=«fake»",
    "  password: «fake2»",
    "# password: «Fake2word»",
    'password = """\n«fake»\n"""',
    'let password = r#"«fake»"#;',
    'char password[MAX_LEN + 1] = "«fake»";',
    'properties.setProperty("db.password", "«fake»");',
    "headers.set('X-Api-Key', '«fake»')",
    'flag.String("password", "«fake1234»", "of the database")',
    'Client.builder().password("«fake»").build();',
    "    storePassword '«fake»'",
    'parser.add_argument("--password", default="«fake»")',
    'password: str = Field(default="«fake»")',
    'password = environment.get("A") or "«fake»"',
    '<property name="password" value="«fake»"/>',
    'open("host=db user=bob password=«fake» port=1")',
    'open("bob:«fake»@tcp(db:3306)/app")',
    "run(\"create user bob with password '«fake»'\")",
    "CREATE USER bob IDENTIFIED BY '«fake»';",
    'request.SetBasicAuth("bob", "«fake»")',
    'get(url, auth=("bob", "«fake»"))',
    "curl -s -u bob:«fake» localhost",
    "mysqldump -u bob -p«fake» app",
    'headers = {"Authorization": "Token «fake1234fake»"}',
]
CONFIGURATION = [
    ("a.yaml", "db:\n  password: «fake words» # old\n  user: bob\n"),
    ("a.yaml", "environment:\n  - POSTGRES_PASSWORD=«fake»\n"),
    ("a.ini", "[db]\npassword = «fake»\r\nuser = bob\r\n"),
    ("a.properties", "spring.datasource.password=«fake.word»\n"),
    ("a.sh", "PASSWORD=«!fake»\n"),
    ("a.yaml", "- name: DB_PASSWORD\n  value: «fake»\n"),
    ("Dockerfile", "ENV API_KEY=«fake»\n"),
    ("Dockerfile", "ENV API_KEY «fake»\n"),
    ("Makefile", "DB_PASSWORD ?= «fake»\n"),
    ("a.yaml", "password: |\n  «fake»\nuser: bob\n"),
    ("a.yaml", "db: {user: bob, password: «fake», port: 1}\n"),
    ("a.yaml", '"password": «fake»\n'),
    ("a.yaml", "PASSWORD: ${DB_PASSWORD:-«fake»}\n"),
    ("a.conf", "requirepass «fake»\n"),
    ("a.conf", "PresharedKey = «fake»\n"),
    ("a.sh", "tool --password «fake» --fast\n"),
]
FORMS = Path(__file__).with_name("secret_forms.txt").read_text(encoding="utf-8").split("\n==> ")[1:]
ALL_FORMS = [*(("a.py", each) for each in CODE), *CONFIGURATION, *((form + "\n").split("\n", 1) for form in FORMS)]
ORDINARY = """\
def login(user, password: str, token=None, *, secret: bytes = b""):
    password = getpass("Password: ") + input("Token: ")
    connect(password=password, api_key=settings.api_key)
    self.password = password
    password = value
    secret: Secret
    api_key = os.environ["OPENAI_API_KEY"]
    if not password:
        "nothing to do"
    password = f"{prefix}-{suffix}"
PASSWORD_FIELD = "password"
PASSWORD = "password"
API_KEY = "X-Api-Key"
FIELDS = ["password", "email"]
errors = {"password": "Your password is too short."}
field = form.get("password", "none")
token = "identifier"; token_type = "bearer"; key = "user_id"; author = "Bob 2"
eos_token = "<|im_end|>"
url = f"postgres://{user}:{password}@{host}:5432/app"
url = "http://localhost:8080/a@b" + "ssh://git@example.com:22"
password = "${DB_PASSWORD}"
commit = "da39a3ee5e6b4b0d3255bfef95601890afd80709"
identity = "123e4567-e89b-12d3-a456-426614174000"
alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
from hub import hf_hub_download, npm_config_cache  # see sk-learn, task-0123456789012345678901234
    "AbstractSingletonProxyFactoryBeanConfigurationPropertiesBindingPostProcessor",
path = "src/main/java/org/example/Base64Utils/Sha256Digest/Implementation"
kind = ready ? "password" : "text";
if text.startswith("-----BEGIN PRIVATE KEY-----"):
    return load(text)
print("password=" + password, 'secret: '.upper(), ASIAN_COUNTRIES)
# See https://example.com/project/Project/blob/32eee8ed225d9f10fbbcb38c24b8b44c24c0c97c/Main
pwd = "/home/bob"; name = password || "none"
public Token getNextToken(Token firstToken, Token token1234) {  // Basic HttpClient, with a Bearer accessToken
print("NO PASSWORD " + name + "!", "wrong password " + name + "!")
if (password[0] == '\\0') read_secret("database");
docker run -u root:root mysql -P 3306
def check(user, password):
    '''Pass `force=True` to skip the check, or pass "soft".'''
    password = request.form["password"].strip().encode("utf-8")
if (signed && !secret) { throw new Error("no cookie parser"); }
const onPassword = (event) => { setTitle("typing"); };
<input type={showPassword ? "text" : "password"} className="text-gray-500" />
Password string `json:"password" binding:"required"`
password = models.CharField("password", max_length=128, help_text="Leave it empty")
hash_password(password, "sha256", "pbkdf2_sha256", "aes-256-cbc")
@JsonProperty("pass_word") @Column(name = "login")
String password;
if (typeof password === "string" || "string" === typeof secret) secret = random(32).toString("hex");
REQUIRED = ["DB_PASSWORD", "DB_USER"]
mkdir -p build && docker run -u root -p 8080:80 image
# Basic usage: a Bearer token goes in the header.
"""


def unmarked(marked):
    return marked.replace("«", "").replace("»", "")


def expected(marked):
    pieces = marked.replace("»", "«").split("«")
    return "MASKED_SECRET".join(pieces[::2])


@pytest.mark.parametrize(("path", "marked"), ALL_FORMS)
def test_a_credential_is_hidden_and_nothing_else(path, marked):
    text = unmarked(marked)
    assert redact(text, path) == expected(marked)
    assert redact(f"日本語\n{text}\nx\n".replace("\n", "\r\n"), path) == f"日本語\n{expected(marked)}\nx\n".replace(
        "\n", "\r\n"
    )
    masker = Masker()
    assert PLACEHOLDER.sub("MASKED_SECRET", masked := masker.mask(text, path)) == expected(marked)
    assert masker.unmask(masked) == text


@pytest.mark.parametrize(("path", "marked"), ALL_FORMS)
def test_no_cursor_position_uncovers_a_credential(path, marked):
    text = unmarked(marked)
    edges = [mark.start() - count for count, mark in enumerate(re.finditer("[«»]", marked))]
    for cursor in range(len(text) + 1):
        *lines, typed = text[:cursor].split("\n")
        window = mask_window(tuple(line + "\n" for line in lines), typed, text[cursor:], path)
        is_inside = any(start < cursor <= end for start, end in zip(edges[::2], edges[1::2], strict=True))
        assert window.in_credential == is_inside, cursor
        if not is_inside:  # else nothing is sent
            sent = "".join(window.prefix) + window.typed + window.suffix
            assert PLACEHOLDER.sub("MASKED_SECRET", sent) == expected(marked), cursor
            assert window.placeholders.restore(sent) == text


@pytest.mark.parametrize(("path", "marked"), [form for form in ALL_FORMS if form[1].count("\n") > 1])
def test_a_statement_is_followed_across_the_pieces_of_a_long_suffix(path, marked):
    for lines_above in range(24):
        suffix = mask_window((), "", "\n" * lines_above + unmarked(marked), path).suffix
        assert PLACEHOLDER.sub("MASKED_SECRET", suffix) == "\n" * lines_above + expected(marked), lines_above


@pytest.mark.parametrize("around", ["with open_session({}):", "if (check({})) {{ run() }}", "x = [f(a), {}]", "# {}"])
@pytest.mark.parametrize("form", ['password="fake"', '{"password": "fake"}', "{password: 'fake'}"])
def test_a_credential_is_hidden_whatever_statement_holds_it(around, form):
    assert redact(around.format(form)) == around.format(form.replace("fake", "MASKED_SECRET"))


def test_a_value_is_hidden_to_its_end_however_long():
    assert redact(f'password = "{"fake " * 2000}" + x') == 'password = "MASKED_SECRET" + x'


def test_ordinary_code_is_left_alone():
    assert redact(ORDINARY, "a.py") == ORDINARY
    settings = "password: ${DB_PASSWORD}\nsecret: true\ntoken: !vault name\npassword:\n  file: /a\n"
    assert redact(settings, "a.yaml") == settings


@pytest.mark.parametrize("module", ["tokenize", "getpass", "netrc", "secrets", "imaplib", "ssl", "base64", "hmac"])
def test_library_code_about_passwords_and_tokens_is_left_alone(module):
    text = Path(sysconfig.get_path("stdlib"), f"{module}.py").read_text(encoding="utf-8")
    assert redact(text, "a.py").splitlines() == text.splitlines()


@pytest.mark.parametrize(
    ("head", "credential", "closer"),
    [
        ('password = "', "fake words", '"'),
        ('password = "', "fake words", ""),
        ("connect('ghp_", FAKE, "')"),
        ("connect('sk-", FAKE[1:].replace("AKE", "0", 1), "')"),
        ('url = "postgres://bob:', "fake", '"'),
        ("API_TOKEN=", "fake", ""),
        ('PASSWORD="${FROM_VAULT:-', "fake", ""),
        ('password = Secret(\n    getenv("A", "', "fake words", ""),
        (f'key = """{BEGIN}\n', KEY_LINES[0], ""),
    ],
)
def test_a_credential_is_hidden_from_its_first_typed_character(head, credential, closer):
    windows = {mask_window((), head + credential[:n], closer + "\n") for n in range(1, len(credential) + 1)}
    assert len(windows) == 1
    assert all(window.in_credential and window.typed.endswith("MASKED_SECRET") for window in windows)


@pytest.mark.parametrize("form", ["{}\n", "    {}\r\n", '    "{}\\n" +\n', "# {}\n", "    b'{}\\n'\n"])
def test_a_private_key_is_hidden_wherever_the_window_or_its_parts_cut_it(form):
    lines = [form.format(line) for line in (BEGIN, *KEY_LINES, END)]
    for first in range(len(lines)):
        for last in range(first + 2, len(lines) + 1):
            shown = lines[first:last]
            hidden = [line if "-----" in line else form.format("MASKED_SECRET") for line in shown]
            assert redact("".join(shown)) == "".join(hidden)
            for cursor in range(len(shown)):
                window = mask_window(tuple(shown[:cursor]), "", "".join(shown[cursor:]))
                assert PLACEHOLDER.sub("MASKED_SECRET", "".join(window.prefix) + window.suffix) == "".join(hidden)


@pytest.mark.parametrize("between", ["\\n", " ", "\n"])
def test_a_private_key_between_its_marks_is_hidden_whatever_its_lines_look_like(between):
    lines = ["fake" * 10, "FAKE" * 10, "fake=="]
    assert (
        redact(f'k = "{between.join([BEGIN, *lines, END])}"')
        == f'k = "{between.join([BEGIN, *["MASKED_SECRET"] * 3, END])}"'
    )


def test_random_keys_of_usual_sizes_are_hidden():
    assert [seed for seed in range(200) for size in (30, 32, 48) if len(redact(noise(size, seed))) > 14] == []


def test_placeholders_tell_nothing_but_which_credentials_are_the_same():
    one, other = (f'password = "{a}"\nsecret = "{b}"\napi_key = "{a}"\n' for a, b in ["ab", (FAKE, "fake")])
    masked = 'password = "MASKED_1_SECRET"\nsecret = "MASKED_2_SECRET"\napi_key = "MASKED_1_SECRET"\n'
    assert Masker().mask(one) == Masker().mask(other) == masked


def test_a_placeholder_is_noticed_even_when_misquoted():
    holds_placeholder = Placeholders().is_left_in
    assert all(map(holds_placeholder, ['a = "MASKED_SECRET"', "MASKED_12_SECRET", "MASKED_1", "MASKED_1SECRET"]))
    assert not any(map(holds_placeholder, ["masked_secret", "MASKED_SECTION", "SECRET"]))


def test_any_text_is_restored_exactly_and_keeps_its_lines():
    generator = random.Random(0)
    pieces = [
        *map(unmarked, CODE),
        BEGIN,
        END,
        *KEY_LINES[-2:],
        *"\n\n\n\r\"'\\ =1",
        "MASKED_",
        "MASKED_1_SECRET",
        "\ud800",
    ]
    for _ in range(600):
        masker, text = Masker(), "".join(generator.choices(pieces, k=generator.randrange(12)))
        masked = masker.mask(text, generator.choice(["a.py", "a.yaml"]))
        assert masker.unmask(masked) == text
        assert [masked.count(end) for end in "\r\n"] == [text.count(end) for end in "\r\n"]


@pytest.mark.parametrize(
    "unit",
    [
        *(
            "password",
            "key=",
            'key="',
            "?key=",
            "KEY=",
            "password:",
            "<key>",
            "--key=",
            'secret=f"{',
            "key ",
            *("curl ", "mysql ", ":a", 'auth=("', "a=key ", "${key", ", key: a", "key.1"),
            *(
                "${password",
                "password(",
                "password=[[",
                "token=[[",
                'name="secret" ',
                "<password ",
                " -p ",
                "secret:\n",
                "aB3_",
            ),
            "sk-",
            "sk-a.",
        ),
        *("://a:", "Bearer ", BEGIN, END, BEGIN + " ", "aB3", " ", "\\", KEY_LINES[0] + " ", "key: a\r"),
    ],
)
def test_the_work_grows_in_step_with_the_text(unit):
    def cost_s(characters):
        text = unit * (characters // len(unit))
        started_s = time.thread_time()
        redact(text, "a.yaml")
        return time.thread_time() - started_s

    # 16 times the text; a square would be 256. A garbage collection can spoil one try.
    assert any(cost_s(32_000) < 40 * cost_s(2000) + 0.05 for _ in range(3))
