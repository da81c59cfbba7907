"""Passwords that only their place gives away: in a URL, a command, a call, or beside a user's name."""

from tracetap_capture.scrub.rules.values import is_code, is_made_up, is_password_like, is_stand_in
from tracetap_capture.scrub.spans import HAN, MASK, Rule, any_of, around, following

_ARGUMENT = (
    r"""["']?(?P<value>(?<=")[^"\n]{1,128}|(?<=')[^'\n]{1,128}"""
    rf"""|(?!-)[^\s"'`{HAN}，。{MASK}]{{1,128}})"""
)
_QUOTED = r"""["'](?P<value>[^"'\n]{3,128})["']"""
_SAME_LINE = r"[^\n|;]{0,160}?"
_WORD = rf"""[^\s"'`/:,{HAN}，。{MASK}]"""
_LAST_WORD = rf"""["']?(?P<value>{_WORD}{{4,63}}(?<![.;)?]))"""
_EXAMPLES = frozenset({"password", "pass", "passwd", "pwd", "pw", "token", "secret", "x-oauth-basic"})


def _is_given(value: str) -> bool:
    return value.lower() not in _EXAMPLES and not is_stand_in(value)


def _is_literal(value: str) -> bool:
    return _is_given(value) and not is_code(value) and not (value.isupper() and value.isalpha())


def _is_long_password(value: str) -> bool:
    return len(value) >= 8 and is_password_like(value)


def _is_secret_word(value: str) -> bool:
    return is_password_like(value) or is_made_up(value)


def _is_mixed(value: str) -> bool:
    return is_password_like(value) and "/" not in value


def _is_typed(value: str) -> bool:
    """And not the help text of the option."""
    return _is_literal(value) and (" " in value or _is_secret_word(value))


_TAKES_DASH_P = any_of("mysql mysqldump mysqladmin mariadb 7z rar")
_TAKES_DASH_P_AND_SPACE = any_of(r"sshpass (?:docker|podman|az|oc|registry)\slogin mongo(?:sh|dump)? upload")
_READS_A_PASSWORD = any_of(r"sudo\s-S (?:sudo\s)?(?:ch)?passwd docker\slogin")
_LOGIN_CUES = any_of(
    r"""log\s?[io]n sign\s?in logged\sin credentials creds 账号 帐号 登录 логин учетк доступ
    zugang anmeld credencia identifiants acceso acesso ログイン लॉगिन"""
)

# Each entry: the trigger, the pattern from there to the value, and the check of the value.
_PLACES = (
    # scheme://user:password@host, where the password may hold an @ of its own.
    (
        r"://[^\s/:@]*:",
        r"""(?!\d{1,5}[/?])(?P<value>[^\s"'<>]{1,200}?)@(?=[\w.\[${-]{1,200}(?![\w.@!#$%^&*-]))""",
        _is_given,
    ),
    # Commands.
    (
        r"\s(?:-u|--user|--proxy-user|--auth)[ =]",
        rf"""["']?[\w.@-]{{1,64}}:(?!\d{{1,5}}\s){_ARGUMENT}""",
        _is_given,
    ),
    (r"--[a-z-]*(?:password|passwd|pass|secret|token|api-key) ", _ARGUMENT, is_password_like),
    (rf"{_TAKES_DASH_P} ", rf"{_SAME_LINE}(?<= )-p{_ARGUMENT}", _is_literal),
    (rf"{_TAKES_DASH_P_AND_SPACE} ", rf"{_SAME_LINE}(?<= )-p ?{_ARGUMENT}", _is_literal),
    (r"user(?:add|mod) ", rf"{_SAME_LINE}(?<= )-p {_ARGUMENT}", _is_secret_word),
    ("パスは", "(?P<value>[!-~]{5,63})", _is_mixed),
    (r"redis-cli ", rf"{_SAME_LINE}(?<= )-a {_ARGUMENT}", _is_literal),
    (r"(?:sqlcmd|zip|mosquitto_[ps]ub|ipmitool) ", rf"{_SAME_LINE}(?<= )-P ?{_ARGUMENT}", _is_literal),
    (r"ldap(?:search|add|modify) ", rf"{_SAME_LINE}(?<= )-w {_ARGUMENT}", _is_literal),
    (r"htpasswd -[a-z]*b[a-z]* ", rf"\S{{1,200}} \S{{1,64}} {_ARGUMENT}", _is_literal),
    (
        r"-pass(?:in|out)? pass:|(?:store|key)pass(?:word)? |\n(?:requirepass|masterauth) ",
        _ARGUMENT,
        _is_literal,
    ),
    (
        r"echo ",
        r"""["']?(?:\w{1,32}:)?(?P<value>[^\s"']{3,128})["']? ?\| ?""" + _READS_A_PASSWORD,
        _is_given,
    ),
    (r"net user ", rf"\w{{1,32}} {_ARGUMENT}", is_password_like),
    (r"sqlplus ", r"\w{1,32}/(?P<value>[^\s@]{3,64})", _is_literal),
    (r"ConvertTo-SecureString (?:-String )?", _QUOTED, _is_given),
    (r"smbclient |rpcclient ", rf"{_SAME_LINE}(?<= )-U ?['\"]?[\w\\/.-]{{1,64}}%{_ARGUMENT}", _is_literal),
    (r"--pass(?:word|phrase) |ssh-keygen [^\n]*-N |(?:unzip|openssl) [^\n]*-[Pk] ", _ARGUMENT, _is_typed),
    (r"(?:add_user|change_password|create-user) ", rf"\w{{1,32}} {_ARGUMENT}", _is_secret_word),
    # Files and protocols: .pgpass, .netrc, network devices, Oracle's driver, Redis and FTP.
    (r":(?:5432|6432|5433|\*):", r"[\w*-]{1,64}:[\w*.-]{1,64}:(?P<value>\S{4,128})", _is_given),
    (r"\slogin \S+\s+password ", _ARGUMENT, _is_literal),
    (
        r"(?:enable|[0-9]) secret |snmp-server community |key-string |wpa-psk ",
        rf"(?:[057] )?{_ARGUMENT}",
        _is_secret_word,
    ),
    (r"jdbc:oracle:[a-z]+:", r"\w{1,32}/(?P<value>[^\s@]{3,64})@", _is_literal),
    (r"[\s\"](?-i:AUTH|PASS) ", rf"(?:default )?{_ARGUMENT}(?=\"?\r?(?:\n|\Z))", _is_mixed),
    # A password that was typed at a prompt, or into a form by a test.
    (r"password for [^\n:]+: ", _ARGUMENT, _is_secret_word),
    (
        r"(?:password|passwd|pwd)[^\n(]{0,4}[\"'\]]\)?(?:, ?|\.(?:fill|type|send_?keys)\()",
        _QUOTED,
        _is_secret_word,
    ),
    (r"(?:hashpw|password_hash|hash_?password|bcrypt\.hash(?:sync)?|checkpw)\(b?", _QUOTED, _is_given),
    # SQL.
    (r"identified (?:with \w+ )?by |(?:with|encrypted|login) password ", _QUOTED, _is_given),
    # Calls that take a user, then a password.
    (
        r"(?:login|authenticate|auth|credentials?|signin)(?: ?[=:] ?)?[(\[]",
        rf"""["'][^"'\n]{{1,80}}["'], ?{_QUOTED}""",
        _is_given,
    ),
    (
        r"(?:connect|connection|mysqli|pdo)\(",
        rf"""(?:["'][^"'\n]{{1,160}}["'], ?){{2}}{_QUOTED}""",
        _is_given,
    ),
    (
        r"(?:connect|connection)\(",
        rf"""(?:[\w.]{{1,40}}, ?){{1,2}}["'][\w.@-]{{1,40}}["'], ?{_QUOTED}""",
        _is_secret_word,
    ),
    (r"_AUTH[=:]", rf""" ?["']?\w{{1,32}}[/:]{_ARGUMENT}""", _is_secret_word),
    ("ssid", rf"[^\n]{{1,48}}?\s(?:key|pass|pw)(?: is|:) {_LAST_WORD}", _is_secret_word),
    (r"bind(?:_s)?\(", rf"""["'][^"'\n]{{1,120}}["'], ?{_QUOTED}""", is_password_like),
    (
        r"[\s,]pass ",
        rf"(?<!ing pass )(?<!ski pass )(?<!bus pass )(?:is |was )?{_LAST_WORD}(?![\w/])",
        _is_long_password,
    ),
    (
        r"(?:log|logged|sign|signed) ?(?:in|on)",
        rf"[^\n.]{{0,40}}? (?:with|using|use|used|type) {_LAST_WORD}(?![\w/])",
        _is_long_password,
    ),
    # "Log in with admin / hunter2x", and the same after an email address.
    (
        _LOGIN_CUES,
        rf"[^\n{MASK}]{{0,40}}?[\w'\"](?: ?/ ?|:|(?<=admin) and |(?<=root) and ){_LAST_WORD}(?![\w/])",
        is_password_like,
    ),
    (r"@[a-z0-9.-]+\.[a-z]+[\"']?(?: ?/ |:)", _LAST_WORD + r"(?![\w/])", is_password_like),
)

RULES = (
    *(Rule(trigger, following(pattern, "password", check)) for trigger, pattern, check in _PLACES),
    Rule(r"@tcp\(", around(r"\w:(?P<value>[^\s:\"']{3,64})@tcp\(", "password", 80, 0, _is_given)),
)
