"""Keys with no shape of their own. A random token is a key only if the words around it say so:
by itself it could as well be a commit, a checksum or a request's id."""

import re
import string
from collections.abc import Iterator

from tracetap_capture.scrub.rules.values import has_filler, is_password_like, is_wordy, looks_random
from tracetap_capture.scrub.spans import CLEAN, Rule, Span, following, run_start
from tracetap_capture.scrub.words import Cues, field_reach

MIN_LENGTH = 16
CUE_REACH, LATE_CUE_REACH, NEXT_TO = 96, 48, 20  # In letters.

_THING = "thing"  # "Request a1b2..." is an id, but "the key for the request is a1b2..." is not.

_CUES = Cues(
    {
        "key": """key, apikey*, appkey, accesskey*, secretkey, privkey, key id, token, apitoken,
            authtoken, accesstoken, secret, appsecret, clientsecret, secret id, credential, creds,
            bearer, auth, oauth, signing, authoriz*, authoris*, authenticat*, cookie, sessionid, jsessionid,
            phpsessid, sessid, csrf*, xsrf*, sig, amz signature, salt, hmac, pat, ak, sk, jwt, otp, totp,
            appid, licen*, dsn, login, wallet(, client(, session=, sid=,
            密钥, 秘钥, 密匙, 私钥, 金鑰, 密鑰, 令牌, 凭证, 凭据, 鉴权, 授权码, 激活码,
            schlüssel, zugangsschlüssel, clave, llave, chave, clé, jeton, segredo, secreto,
            キー, トークン, シークレット, कुंजी, टोकन,
            ключ, ключа, ключу, ключом, ключе, ключи, ключик*, токен*, секрет*, авторизац*""",
        "password": "password, passwd, pwd, passphrase, 密码, 密碼, 口令, парол*",
        # Random, and no secret.
        CLEAN: """id, uuid, guid, commit*, bug, fix*, merge*, revert*, revision, rev, sha, md5, hash*,
            digest, checksum, integrity, etag, fingerprint, cursor, nonce, page token, next token,
            continuation token, pagination token, idempotency key, cache key, primary key, foreign key,
            partition key, sort key, object key, row key, public key, pubkey, host key, ssh rsa,
            ssh ed25519, recv keys, gpg key, from key, licenses, begin certificate,
            公钥, 主键, 哈希, 提交, 校验, 摘要, 订单, 编号, 指纹,
            хеш*, хэш*, коммит*, идентификатор*, контрольн*, публичный ключ, открытый ключ,
            первичный ключ""",
        _THING: """trace, request, order, transaction, tx, address, contract, image, container, pod,
            branch, file, path, model, version""",
    }
)
_CHARACTERS = string.ascii_letters + string.digits + "_+/~-"
_TOKEN = re.compile(r"[A-Za-z0-9_+/~-]++(?:[.:](?=[A-Za-z_-]{0,12}[0-9])[A-Za-z0-9_+/~-]{8,}+)*+={0,2}")
_UNBROKEN = re.compile(r"[A-Za-z0-9+/]{20,}=*")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# The ids that model APIs hand out, paths, constants' names, machine words, public wallet addresses and pods.
_NOT_A_KEY = re.compile(
    r"(?:call|toolu|msg|req|resp|chatcmpl|cmpl|run|file|sha\d+)[_-]|/*(?:[a-z0-9_-]+/){2}"
    r"|[A-Z]+(?:_[A-Z0-9]{1,10}){2,}\Z|0x(?:[0-9a-fA-F]{1,16}|[0-9a-fA-F]{40})\b"
    r"|(?:[a-z]+\d?-){1,4}[0-9a-f]{8,10}-[a-z0-9]{5}\Z"
)
_FILE_OR_FUNCTION = re.compile(r"\.(?:m?js|css|map|png|jpe?g|svg|woff2?|chunk|bundle)\b| {3,}\(")
_FAR = re.compile(r"\n.*\n.*\n|\A[A-Za-z0-9+/]+\n\Z")  # Lines away, or inside a block of base64.
_SENTENCE_END = re.compile(r"[\n。;；]|[.!?] |[\"'], ?[\"']")


def _find_token(text: str, at: int) -> Iterator[Span]:
    start = run_start(text, at - 1, _CHARACTERS)
    if not (found := _TOKEN.match(text, start)):
        return
    end, kind = found.end(), CLEAN
    if end - start >= MIN_LENGTH and not (
        _NOT_A_KEY.match(token := found[0]) or _FILE_OR_FUNCTION.match(text, end)
    ):
        if looks_random(token):
            kind = _cued_kind(text, start, end, NEXT_TO if _UUID.fullmatch(token) else CUE_REACH)
        elif _UNBROKEN.fullmatch(token) and not (is_wordy(token) or has_filler(token)):
            # By chance a key can look less random. Its cue must then be next to it.
            kind = _cued_kind(text, start, end, NEXT_TO)
    yield Span(start, end, kind, cued=True)


def _cued_kind(text: str, start: int, end: int, reach: int) -> str:
    field = field_reach(text, start)
    for cue in _CUES.before(text, start, field or reach + NEXT_TO):
        if cue.kind == _THING:
            if len(cue.gap) <= 1:
                return CLEAN
        elif cue.distance <= (reach if cue.kind else NEXT_TO) and not _FAR.search(cue.gap):
            return cue.kind
    late = [] if field else _CUES.after(text, end, min(reach + NEXT_TO // 2, LATE_CUE_REACH))
    cue_after = next((cue for cue in late if cue.kind != _THING), None)
    return cue_after.kind if cue_after and not _SENTENCE_END.search(cue_after.gap) else CLEAN


_NOT_SECRET = "".join(
    f"(?<!(?i:{kind}) key is )" for kind in ("primary", "foreign", "sort", "partition", "cache")
)
_TYPED = rf"""{_NOT_SECRET}["'`]?(?![a-z]+/)(?P<value>[A-Za-z0-9_+/=-]{{12,}}+|[A-Z0-9]{{10,}}+)"""


def _is_typed_key(value: str) -> bool:
    """For a long random one, the nearest cue decides."""
    return is_password_like(value) and (len(value) < MIN_LENGTH or not looks_random(value))


RULES = (
    # Letters among digits, or case that changes as in no identifier. Each starts with a rare character,
    # which lets Hyperscan skip ahead.
    Rule(r"[0-9][a-z](?:[a-z0-9]{4,}|[a-z]*[0-9]+[a-z]*)[^a-z0-9]", _find_token),
    Rule(r"(?-i:[A-Z][a-z]{1,2}[A-Z]{2,6}[a-z]{1,2}[A-Z]|[A-Z][a-z][A-Z][a-z][A-Z])", _find_token),
    # A key that someone typed need not look random.
    Rule(r"(?:key|token|secret) is ", following(_TYPED, "key", _is_typed_key)),
)
