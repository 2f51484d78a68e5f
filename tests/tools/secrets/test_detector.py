"""What the detector takes for a secret, and what it leaves."""

import json
from urllib.parse import quote

import pytest

from tests.tools.secrets.fakes import BEGIN, END, LINE, RANDOM, TOKEN
from tools.secrets.detector import SecretDetector


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("use {}.", f"sk-ant-{RANDOM}"),
        (r'"one\n{}"', f"ghp_{RANDOM}"),
        ("use {}.", f"sk_live_{RANDOM}"),
        ("jwt {} ok", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
        ("-H 'Authorization: Bearer {}'", RANDOM),
        ("Authorization: Basic {}", "dXNlcjpwYXNz"),
        ("postgres://shop:{}@db/shop", "hunter"),
        ("redis://:{}@cache", "hunter"),
        (f"1\t{BEGIN}\n2\tProc-Type: 4,ENCRYPTED\n3\t{{}}\n4\t{END}", LINE),
        (rf'"pem": "{BEGIN}\n{{}}\n{END}"', LINE),
        ("keys.py:7:{}", LINE),
        ("use {}.", "sk-" + "test-1234567890abcdef"),
        ("aws_secret_access_key = {}", "/" + "aBcDeFgHiJ" * 3 + "kLmNoPqRs"),
        ("SECRET_KEY = '{}'", "django-insecure-#k$v(q=b^z!w)m&c@x_h*p"),
        ('DB_PASSWORD = "{}"', "SuperSecretPassword!"),
        ("//registry.npmjs.org/:_authToken={}", "0f8fad5b-d9cb-469f-a165-70867728950e"),
        ("https://{}:x-oauth-basic@example.org", RANDOM),
        ("password = {}\n", "s3cr3tpw9"),
        ('password = "{}[cut: the line goes on]', "hunter2024"),
        ("postgres://shop:{}\n[cut: 9 lines]", "hunt"),
        *(
            ("use {}.", prefix + RANDOM)
            for prefix in ("glpat-", "npm_", "xoxb-", "dop_v1_", "shpat_", "hvs.")
        ),
        (BEGIN + "\n{}\n[cut]", LINE),
        ("9\t{}\n10\t" + END, LINE),
        ("3\tDB_PASSWORD={}\nDEBUG=1", "swordfish"),
        ("export API_KEY='{}'", "two words"),
        ("docker run -e GH_TOKEN={} image", "abc"),
        (r'"A=1\nAPP_SECRET={}\nB=2"', "swordfish"),
        ('client(api_key="{}")', "abc123def"),
        (r"{{\"password\": \"{}\"}}", "hunter2024"),
        ("aws_secret_access_key = {}", "wJalr/K7MDENG/bPxRfi"),
        ("  password: {}", RANDOM),
        ("MAPS_KEY={}", RANDOM),
        ('password = "{}"', "swordfish"),
        ('password = "{}" # mine', r"sword\"fish"),
        ("  POSTGRES_PASSWORD: {}\n  A: b", "swordfish"),
        ("password:   {}", "hunter2024"),
        ("export DB_PASSWORD={}; run", "swordfish"),
        ("DB_PASSWORD={}&&run", "sword&fish"),
        ("?token={}&page=2", RANDOM),
        ("<password>{}</password>", "swordfish"),
        ("login --token {} --quiet", "abc123def"),
        ("curl -u admin:{} host", "hunter2024"),
        ("postgres://shop:{}@db/shop", "hun@ter"),
        ("AWS_SECRET_ACCESS_KEY={}", f"/{RANDOM}/a"),
        ("DB_PASSWORD='{}'", f"${RANDOM}"),
        pytest.param('token="{}"', RANDOM * 40, id="long and quoted"),
        pytest.param("token={} a", RANDOM * 40, id="long"),
        ("\x1b[01;31m{}\x1b[m", f"ghp_{RANDOM}"),
        *(
            (text, RANDOM)
            for text in (
                'api_key\t=  "{}"',
                'API_KEY: str = "{}"',
                "const apiKey = `{}`",
                'SECRET = b"{}"',
                "'api_key' => '{}',",
                'os.environ["API_KEY"] = "{}"',
                'os.getenv("API_KEY", "{}")',
                "{{token: {}, a: 1}}",
                "7\t- name: DB_PASSWORD\n8\t  value: {}",
                "machine a login b password {}",
                '"auth": "{}"',
                "client-key-data: {}",
                "Server=a;Pwd={};",
                'cache_key="a b token={}"',
                "Authorization: token {}",
                "https://{}@example.org/a.git",
            )
        ),
        *(
            (text, password)
            for password in ("swordfish", "Tr0ub4dor&3", "SuperSecret123", "correct-horse")
            for text in ("7\t  password: {}\n8\t  host: db", "[db]\npassword = {}\n", "+db.password={}")
        ),
        *(
            (text, "swordfish")
            for text in (
                "jdbc:postgresql://db/shop?user=jo&password={}&ssl=true",
                "Server=db;User Id=jo;Password={};Encrypt=true",
                "host=db user=jo password={} dbname=shop",
                "https://jo@example.org:{}@example.org/a.git",
                "jo:{}@tcp(db:3306)/shop",
                "define('DB_PASSWORD', '{}');",
                "mysql -u root -p{} shop",
                "sshpass -p {} ssh db",
                "IDENTIFIED BY '{}';",
            )
        ),
        *(
            (text, RANDOM)
            for text in (
                "stripe_key = '{}'",
                '3\tAPI_KEY = (\n4\t    "{}"\n5\t)',
                "const apiKey =\n  '{}';",
                'API_KEYS = ["{}"]',
                "process.env.API_KEY || '{}'",
                "env('SECRET_KEY', default='{}')",
                "ENV DB_PASSWORD {}",
                "'Authorization': 'Basic {}'",
                "extraheader = AUTHORIZATION: basic {}",
            )
        ),
        ("AccountName=a;AccountKey={};Suffix=b", f"{RANDOM}/{RANDOM}=="),
        ("get(url, auth=('jo', '{}'))", "swordfish"),
        ('HTTPBasicAuth("jo", "{}")', "swordfish"),
        ("12\trequirepass {}\n13\tport 6379", "swordfish"),
        ("define( 'NONCE_SALT',   '{}' );", "{ $v(q=b^z!w)m&c" * 4),
        ("client.run('{}')", f"M{RANDOM[:12] * 2}.{RANDOM[:6]}.{RANDOM[:14] * 2}7"),
        ("SESSION_PASSWORD={}", "swordfish"),
        ("_auth={}", "dXNlcjpwYXNzd29yZA=="),
        ("postgres://shop:{}@db/shop", "ab/cd+Ef12"),
        ("SECRET_KEY = '{}'", "$v(q=b^z!w)m&c@x_h*p7"),
        ("-H 'Cookie: {}'", f"id={RANDOM}; a=b"),
    ],
)
def test_a_secret_is_told_by_its_shape_or_its_name(text, secret):
    assert SecretDetector().redact(text.format(secret)) == text.format("[masked]")


@pytest.mark.parametrize(
    "code",
    [
        'API_KEY = os.environ["API_KEY"]',
        "API_KEY=os.getenv('API_KEY')",
        "configure(SECRET_KEY=secret, API_TOKEN=settings.token)",
        "client(api_key=api_key, max_tokens=4096, token=oauth2_token)",
        'TOKEN=$(cat file) PASSWORD="${PASSWORD}" API_KEY=<yours> SECRET=',
        'MAX_TOKENS=100000 SORT_KEY=name PRIMARY_KEY="id" EOS_TOKEN="</s>" USE_TOKEN=true',
        "if PASSWORD==other: secret: Ed25519PrivateKey = load()",
        '<li key="item-12345"> {"key": "user_12345", "token": "identifier"}',
        "from hub import hf_hub_download_with_retry",
        '<div class="sk-fading-circle-bounce">',
        "It uses Bearer authentication.",
        'f"postgres://{user}:{password}@db" redis://${USER}:${PASS}@cache',
        f'pem = "{BEGIN}" + wrap(key_in_base64) + "{END}"',
        '["http://localhost:8080","jo@example.org"] http://localhost:3000?to=jo@example.org',
        "def sign(private_key: MLDSA44Ed25519PrivateKey, password: str, secret: bytes = b''):",
        "password: string\nDB_PASSWORD: str\npassword = hashed\ntoken: oauth2_token",
        '{"password": "Password", "secret": "client_secret", "passphrase": "Mot de passe"}',
        'input("Password: ") + read("again")',
        "credentials(api_base=None, api_key=api_key)[1]",
        'pick("token", "sha256sum") # The token sha256sum is next.',
        "sk-ecdsa-sha2-nistp256 docker run -u 1000:1000",
        "PWD=/home/jo/app PASS: t/basic1.sh",
        "npm_config_registry npm_package_version npm_lifecycle_event",
        'API_KEY = "your-api-key-here" postgres://user:password@localhost',
        '"integrity": "sha384-' + LINE + '"',
        f"-----BEGIN CERTIFICATE-----\n{LINE}\n-----END CERTIFICATE-----",
        "--hash=sha256:" + "9fceb02d0ae598e9" * 4,
        "PASSWORD=[masked-0123abcd] postgres://shop:[masked-0123abcd]@db",
        "  token: Uint8Array\n  password: SecretStr\n  secret = base64decoded\n  password = password1\n",
        "login({\n  password: entered\n})\n    password = entered\npassword = args.password\n",
        '"jsonwebtoken": "9.0.2-beta1", "showPassword": "Show", "password": "required|min:8"',
        'RENDER_PASS = "geometry" COMMIT_KEY = "9fceb02d0ae598e95dc970b74767f19372d61af8"',
        "get(url, auth=(user, password)) get(url, auth=('user', 'password'))",
        "src/auth/token:12:import base64",
        "docker://alpine:3.19@sha256:9fceb02d http://localhost:3000/src/@vite",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
    ],
)
def test_ordinary_code_stays_as_it_is(code):
    assert SecretDetector().redact(code) == code


def test_a_known_secret_is_masked_however_it_is_escaped():
    secret = 'pä"ss\\wo/rd'
    once = json.dumps(secret)

    assert SecretDetector([secret]).redact(
        f"{secret} {quote(secret, safe='')} {once} {json.dumps(once)}"
    ) == (r'[masked] [masked] "[masked]" "\"[masked]\""')


def test_each_line_of_a_private_key_is_masked_by_itself():
    lines = [LINE, LINE[::-1], "Ab=="]

    masked = SecretDetector().redact("\n".join(f"+{line}" for line in [BEGIN, *lines, END]))

    assert masked.split("\n") == [f"+{line}" for line in [BEGIN, *["[masked]"] * 3, END]]


def test_a_part_of_a_known_key_is_masked_but_not_its_public_prefix():
    detector = SecretDetector([f"sk-ant-api03-{RANDOM}{RANDOM[::-1]}"])

    assert detector.redact(f"{RANDOM[3:18]} sk-ant-api03-") == "[masked] sk-ant-api03-"


def test_a_secret_is_found_wherever_it_lies_in_long_text():
    for filler in ("a line of output\n", "no,line,ends,"):
        text = (filler * 100 + f'password = "hunter2024" {TOKEN} ') * 200

        masked = SecretDetector().redact(text)

        assert masked == text.replace("hunter2024", "[masked]").replace(TOKEN, "[masked]")


@pytest.mark.parametrize(
    "text",
    [
        "ANYTHING=plain-old-words",
        "anything: plain-old-words",
        '{"anything": "plain-old-words"}',
        "machine example.org login jo password plain-old-words",
        "db:5432:shop:jo:plain-old-words",
        "plain-old-words\n",
    ],
)
def test_the_values_of_a_secret_file_are_masked_wherever_they_stand(text):
    detector = SecretDetector()
    detector.add_file(text)

    assert detector.redact("It is plain-old-words.") == "It is [masked]."


def test_a_variables_short_password_is_masked_wherever_it_stands():
    assert SecretDetector(environ={"DB_PW": "hunter2"}).redact("hunter2") == "[masked]"


def test_a_plain_password_in_a_variables_url_is_masked_wherever_it_stands():
    detector = SecretDetector(
        environ={"A": "postgres://shop:swordfish@db/shop", "B": "amqp://jo:rabbitmq@rabbitmq"}
    )

    assert detector.redact("swordfish rabbitmq") == "[masked] rabbitmq"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("RABBITMQ_PASSWORD=rabbitmq", "image: rabbitmq"),
        ("QUEUE=notifications\nCACHE_BACKEND=django_redis", "import notifications, django_redis"),
        ("SECRET_KEY=secret_key", "app.secret_key"),
        ("DB_PASSWORD=database", "database_url = open_database()"),
        ("DB_PASSWORD=12345678", "0123456789"),
        ("kind: SealedSecret\nnamespace: kube-system", "kubectl -n kube-system get SealedSecret"),
    ],
)
def test_a_secret_file_does_not_get_ordinary_code_masked(text, code):
    detector = SecretDetector()
    detector.add_file(text)

    assert detector.redact(code) == code


def test_the_ordinary_values_of_a_secret_file_are_masked_only_beside_their_names():
    detector = SecretDetector()
    detector.add_file("DEBUG=true\nDB_NAME=inventory\nDB_PASSWORD=inventory\nPIN=zebra\n")

    assert detector.redact("DEBUG=true DB_NAME=inventory {'PIN': 'zebra'} import inventory, zebra") == (
        "DEBUG=true DB_NAME=[masked] {'PIN': '[masked]'} import inventory, zebra"
    )
