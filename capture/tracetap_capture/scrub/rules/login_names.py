"""The login name of whoever runs an agent, in what its tools print. `repeats` follows it from there."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.names.lexicon import letter_of
from tracetap_capture.scrub.spans import Rule, Span, any_of, around, following

# Accounts of systems and services, and the stand-ins of examples.
_NOBODY = re.compile(
    any_of(
        r"""root admin(?:istrator)? users?\d* user_?name name me you your\S* my\S{0,2}(?:user|name|app)\S*
        some(?:one|body|user) foo bar baz test\S* example demo guest default public shared all x+ nobody
        nogroup daemon bin sys adm staff wheel home dev developer app\S{0,4} apps? web www\S* node runner\S*
        ubuntu debian centos fedora ec2-user azureuser pi vagrant vscode codespaces? gitpod coder jovyan
        linuxbrew docker git gitlab\S* github jenkins travis circleci ci build\S* deploy\S* postgres mysql
        redis mongodb nginx apache httpd? tomcat oracle hadoop spark airflow kafka elasticsearch grafana
        prometheus syslog systemd\S* sshd mail ftp backup service svc\S* worker agent sandbox workspace
        project src lib data index login profile settings page containeradministrator nonroot operator
        owner org acme\S* company upstream origin unknown none null true false anonymous \d+ _\S*"""
    ),
    re.IGNORECASE,
)
_LOGIN = r"(?P<value>[^\W\d][\w.-]{0,30}\w)"
_ORGANISATION = re.compile(r"(?i)(?:corp|inc|org|labs?|team|hq|io|ai|project|tech|soft|dev|js)\Z")


def _is_personal(login: str) -> bool:
    return not _NOBODY.fullmatch(login) and not login.endswith((".html", ".js", ".tsx", ".py", ".vue"))


def _is_no_word(login: str) -> bool:
    """Where a company or a service could stand as well, only a person's name or a made-up word counts."""
    words = re.split(r"[-_.]", login)
    is_made_of_words = all(letter_of(word) in "WLPXtcr" for word in words)
    return _is_personal(login) and not is_made_of_words and not _ORGANISATION.search(login)


# A Windows profile can have a space in its name. In a URL, /home/ and /Users/ are routes.
_HOME = re.compile(rf"(?P<value>[^\W\d]\w+(?: [A-Z]\w+){{1,2}}(?=[\\/])|{_LOGIN.replace('?P<value>', '')})")
_IN_URL = re.compile(
    r"""(?:https?://[^\s"']*|(?:GET|POST|PUT|PATCH|DELETE) [\w/]*|(?<![\w/~.])[\w@.]+)/\w+/\Z"""
)


def _find_home(text: str, at: int) -> Iterator[Span]:
    found = _HOME.match(text, at)
    if not found or not _is_personal(found[0]) or _IN_URL.search(text, max(0, at - 120), at):
        return
    if letter_of(found[0]) not in "Wsr" or not text.startswith(
        ("'", '"'), found.end()
    ):  # "/home/feed" is a route.
        yield Span(*found.span(), "user", cued=True)


_LISTING = re.compile(rf"{_LOGIN} +(?P<group>[\w.-]+)? ")


def _find_owner(text: str, at: int) -> Iterator[Span]:
    """In a line of `ls -l`, the owner and the group that is named after the owner."""
    if (found := _LISTING.match(text, text.rfind(" ", 0, at) + 1)) and _is_personal(found["value"]):
        yield Span(*found.span("value"), "user", cued=True)
        if found["group"] == found["value"]:
            yield Span(*found.span("group"), "user")


_IN_PROJECT_FOLDER = r"(?!(?<=--home-)\w++(?!-))(?P<value>[^\W\d][\w.]{1,31})"  # --home-dir is an option.
_PROMPT = rf"(?<![\w.-]){_LOGIN}@[\w.-]{{1,40}}(?::[~/]| [~\w./-]{{1,40}}(?: [%$] |\][$#])| MINGW)"
_REMOTE = rf"(?:git@[\w.-]+:|(?:https|ssh)://[\w.@-]+/){_LOGIN}/[\w.-]+"

RULES = (
    Rule(r"(?-i:/home/|/Users/)|\\Users\\|:/users/|Documents and Settings\\", _find_home),
    # Agents name a project's folder after its path, with dashes for the slashes.
    Rule(
        r"[^a-z0-9]-(?-i:Users|home)-",
        following(_IN_PROJECT_FOLDER, "user", _is_personal),
    ),
    Rule(r"[-dl]r[-w][-xs][-r][-w][-xs][-r][-w][-xt][.@+]? +[0-9]+ +(?:[^r ]|r[^o]|ro[^o])", _find_owner),
    Rule(
        r"[^a-z_](?-i:USER|USERNAME|LOGNAME|SUDO_USER|GITHUB_USER|GITHUB_ACTOR)[\"']?[=:]",
        following(
            rf""" ?["']?{_LOGIN}(?![\w(\[.])""",
            "user",
            lambda login: _is_personal(login) and not login.isupper(),
        ),
    ),
    Rule(
        r"(?:[ug]id|groups)=[0-9]+\(|whoami\r?\n|accepted (?:publickey|password) for "
        r"|session opened for user "
        r"|logged in to [a-z.]+ (?:as|account) |/var/mail/|/run/media/|pytest-of-|\[sudo\] password for ",
        following(rf"(?:\w+\\)?{_LOGIN}", "user", _is_personal),
    ),
    Rule(
        r"@[a-z0-9.-]+(?::[~/]| ~| MINGW| [a-z0-9_.-]+(?: % |\]\$))",
        around(_PROMPT, "user", 110, 48, _is_personal),
    ),
    Rule(
        r"\n(?:origin|upstream|fork)\s+|\turl = |\n(?:To|From) |remote (?:add|set-url) [a-z]+ ",
        following(_REMOTE, "user", _is_no_word),
    ),
    Rule(r"git@[a-z0-9.-]+:", following(rf"{_LOGIN}/", "user", _is_no_word)),
    Rule(r"\s(?:ssh|scp|sftp|mosh) ", following(rf"(?:[^\s@]+ ){{0,5}}{_LOGIN}@", "user", _is_no_word)),
    Rule(r"(?-i:TODO|FIXME)\(@?", following(rf"(?=[a-z]){_LOGIN}\)", "user", _is_no_word)),
)
