"""Passwords as real settings have them, and the templates and labels that stand in the same places."""

import pytest

from tests.tools.secrets.fakes import RANDOM
from tools.secrets.detector import SecretDetector

QUOTED = (
    'password = "VALUE"',
    '{"password": "VALUE"}',
    "  dbPassword: 'VALUE'\n",
    "'password' => 'VALUE',",
    "DB_PASSWORD='VALUE'",
    "<password>VALUE</password>",
)
SETTINGS = (
    # Compose, Helm and Kubernetes
    "    environment:\n      - MYSQL_ROOT_PASSWORD=VALUE\n      - A=b",
    '      - "POSTGRES_PASSWORD=VALUE"',
    "      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-VALUE}\n",
    "      RABBITMQ_DEFAULT_PASS: VALUE\n",
    "    command: redis-server --requirepass VALUE\n",
    '    command: ["redis-server", "--requirepass", "VALUE"]',
    "auth:\n  rootPassword: VALUE\n  database: shop",
    "  smtp_pass: VALUE\n",
    "- name: DB_PASSWORD\n  value: VALUE\n",
    '- name: DB_PASSWORD\n  value: "VALUE"\n',
    "  password: >-\n    VALUE\n  host: db",
    "kubectl create secret generic db --from-literal=password=VALUE -n shop",
    "helm install db --set auth.rootPassword=VALUE .",
    "ENV DB_PASSWORD VALUE\n",
    # Java
    "spring.datasource.password=VALUE\n",
    "spring.datasource.password=${DB_PASSWORD:VALUE}\n",
    "db.pass=VALUE\n",
    "jwt.secret=VALUE\n",
    "    storePassword 'VALUE'\n",
    'source.setPassword("VALUE");',
    "jdbc:oracle:thin:shop/VALUE@db:1521:orcl",
    "jdbc:sqlserver://db;user=jo;password=VALUE;encrypt=true",
    # XML
    '<property name="password" value="VALUE"/>',
    '<add key="SmtpPassword" value="VALUE" />',
    '<property name="hibernate.connection.password">VALUE</property>',
    '<Connector keystorePass="VALUE" port="8443"/>',
    "<password><![CDATA[VALUE]]></password>",
    "<key>Password</key>\n<string>VALUE</string>",
    # PHP, Rails, Django and Node
    "$db_pass = 'VALUE';",
    "$dbpass = 'VALUE';",
    "$cfg['Servers'][$i]['password'] = 'VALUE';",
    "'password' => env('DB_PASSWORD', 'VALUE'),",
    "production:\n  password: VALUE\n  pool: 5",
    '  password: <%= ENV.fetch("DB_PASSWORD") { "VALUE" } %>',
    "  password: <%= ENV['DB_PASSWORD'] || 'VALUE' %>",
    "'PASSWORD': os.environ.get('DB_PASSWORD', 'VALUE'),",
    "password: process.env.DB_PASSWORD ?? 'VALUE',",
    "auth: { user: 'jo', pass: 'VALUE' }",
    # Terraform
    '  master_password     = "VALUE"',
    'variable "db_password" {\n  type    = string\n  default = "VALUE"\n}',
    # Connection strings, SQL and commands
    "Driver={ODBC Driver 18};Server=db;UID=jo;PWD=VALUE;",
    "Data Source=db;Password=VALUE;User ID=jo",
    "cache.example.org:6380,password=VALUE,ssl=True",
    "mongodb+srv://jo:VALUE@db.example.org/shop",
    "CREATE ROLE shop WITH LOGIN PASSWORD 'VALUE';",
    "mysqldump --password=VALUE shop",
    "docker login -u jo --password VALUE example.org",
)


def assert_only_the_value_is_masked(form, value):
    assert SecretDetector().redact(form.replace("VALUE", value)) == form.replace("VALUE", "[masked]")


@pytest.mark.parametrize(
    "password",
    [
        "correct horse battery staple",
        "Open Sesame",
        "My dog Rex is 7!",
        "my secret password",
        "{x9!kLm2",
        "{Xk9#mP2q}",
        "<Tr0ub4dor&3",
        "<k9#Lm>2x",
        "$ecretSauce9",
        "$uper$ecret!",
        "$wordfish",
        "%x9Lm2qs",
        "grüße aus köln",
        "Passwort123",
        "monkey",
        "{abc}9!xZ",
        "I love my cat.",
        "Secret-Sauce",
        "mysecretpassword",
    ],
)
def test_a_quoted_password_is_masked_whatever_it_is_made_of(password):
    for form in QUOTED:
        assert_only_the_value_is_masked(form, password)


@pytest.mark.parametrize(
    "template",
    [
        "${VAR}",
        "${{ secrets.DB }}",
        "$DB_PASS2",
        "$password",
        "$(cat /run/secrets/db)",
        "$env:DB",
        "{{ vault_db | default(omit) }}",
        "{password}",
        "{% raw %}",
        "#{settings.db}",
        "<your-password>",
        "<database password>",
        "<%= db %>",
        "%(password)s",
        "%env(DB)%",
    ],
)
def test_a_template_in_a_passwords_place_stays(template):
    for form in QUOTED:
        text = form.replace("VALUE", template)
        assert SecretDetector().redact(text) == text


@pytest.mark.parametrize(
    "label",
    [
        "Passwort",
        "Wachtwoord",
        "Senha",
        "Salasana",
        "Hasło",
        "Пароль",
        "Mot de passe",
        "Neues Passwort",
        "Contraseña actual",
        "Password (optional)",
        "Must be at least 8 characters",
        "the password of the database",
    ],
)
def test_a_label_in_a_file_of_translations_stays(label):
    for form in (
        '"password": "VALUE",',
        "  password: VALUE\n",
        "login.password=VALUE\n",
        "'password' => 'VALUE',",
        '<string name="password">VALUE</string>',
    ):
        text = form.replace("VALUE", label)
        assert SecretDetector().redact(text) == text


@pytest.mark.parametrize("form", SETTINGS)
def test_a_password_is_masked_in_each_kind_of_settings(form):
    for password in ("swordfish", "Swordfish", "hunter2024", "S3cr3t!pw#9", RANDOM):
        assert_only_the_value_is_masked(form, password)


@pytest.mark.parametrize(
    ("form", "password"),
    [
        ("  password: VALUE\n  host: db", "correct horse battery staple"),
        ("db.password=VALUE\n", "correct horse battery staple"),
        ("DB_PASSWORD=VALUE\n", "$ecret!Sauce9"),
        ("db.password=VALUE\n", "{x9!kLm2"),
        ("  password: VALUE\n", "Xk9(mP2]q"),
        ("  password: VALUE\n", "83920174"),
        ("password = 'VALUE'", "<S3cret>"),
        ("  password: VALUE\n", "Summer.2024"),
        ("  password: VALUE\n", "mysecretpassword"),
        ("Server=db;User Id=jo;Password='VALUE';", "open sesame"),
        ("Server=db;UID=jo;PWD={VALUE};", "sword;fish9"),
        ("IDENTIFIED BY 'VALUE';", "open sesame"),
        ("login --password 'VALUE'", "open sesame"),
        ("postgres://shop:VALUE@db/shop", "$ecretSauce9"),
        ("postgres://shop:VALUE@db/shop", "<Tr0ub4dor"),
    ],
)
def test_an_unusual_password_is_masked_outside_assignments_too(form, password):
    assert_only_the_value_is_masked(form, password)


@pytest.mark.parametrize(
    "code",
    [
        'PASSWORD="$input" run; password="$1"; password="$first$second"',
        "      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?missing}\n      A: ${DB_PASSWORD:-}",
        "    password: the one to log in with\n    password: If given, it unlocks the file.\n",
        "    password: str | None = None\n    password: SecretStr\n    password: Optional[Str32]\n",
        "password = await ask()\npassword = first or second\npassword = sha256(b64)\n",
        'fields = ["password", "username"]; get("password", "fallback")',
        'variable "db_password" {\n  type = string\n}\nvariable "region" {\n  default = "frankfurt"\n}',
        "  existingSecret: shop-database\n  secret: shop-tls\n  bypass: everything\n",
        "the --username and --password options; <protocol>://[<user>[:<password>]@]<hostname>",
        "Use --password to give one, or --password PASSWORD.",
        'log("password: " + shown + " for " + user)',
    ],
)
def test_what_only_looks_like_such_settings_stays(code):
    assert SecretDetector().redact(code) == code
