"""IP addresses. Those that are the same on every network stay, since they point at nobody."""

import re
from collections.abc import Iterator
from ipaddress import AddressValueError, IPv6Address

from tracetap_capture.scrub.spans import Rule, Span, run_start
from tracetap_capture.scrub.words import Cues

CUE_REACH = 48

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9])"
_IPV4 = re.compile(rf"(?<![0-9])(?<![0-9]\.){_OCTET}(?:(?:\.|\[\.\]){_OCTET}){{3}}(?![0-9]|\.[0-9])")
_IMPERSONAL = re.compile(
    r"""
      (?:0|127|22[4-9]|23[0-9]|255)\..*             # this host, multicast and masks
    | .*\.0\.0 | (?:10|172|192)\..*\.(?:0|255)      # whole networks
    | (?:192\.168\.[01]|10\.0\.0|172\.1[67]\.0)\.1  # the default gateways
    | 10\.(?:96|43)\.0\.10? | 10\.244\..* | 172\.1[78]\.0\.\d  # the default networks of Kubernetes and Docker
    | 10\.0\.2\.(?:2|15) | 192\.168\.(?:49|65|122)\.[12] | 10\.8\.0\.[12]  # and of virtual machines and VPNs
    | 169\.254\.169\.254                            # the clouds' metadata service
    | 1\.0\.0\.1 | 208\.67\.22[02]\.22[02] | 77\.88\.8\.[18] | 119\.29\.29\.29 | 223\.6\.6\.6  # public DNS
    | 1\.2\.3\.4                                    # the usual example
    | 8\.8\.8\.8 | 8\.8\.4\.4 | 1\.1\.1\.1 | 9\.9\.9\.9 | 114\.114\.114\.114 | 223\.5\.5\.5  # public DNS
    """,
    re.VERBOSE,
)
_CUES = Cues(
    {
        "ip": """ip, ipv4, addr*, host*, server, client, gateway, proxy, dns, ssh, ping, http*, login,
            connect*, forwarded, src, dst, peer, remote, nameserver, blocked, banned, inet,
            endpoint, servidor, serveur, adresse, dirección, endereço,
            サーバ, 地址, 服务器, 主机, 网关, 登录,
            адрес*, сервер*, хост*, айпи""",
        "version": """version*, ver, v, build, release*, firmware, upgrad*, downgrad*, updat*, patch*,
            driver, assembly, kernel, sdk, chrome, section, clause, chapter, paragraph, rfc, oid, step, EC,
            table, figure, requirement, rule, control, CIS, usb, bios, graphics, installed,
            versión, versão, actualiz*, atualiz*, mise à jour, abschnitt, kapitel, sección, seção, article,
            バージョン, संस्करण, वर्ज़न, वर्जन, linux, jdk, cuda, cudnn, nuget, package, dll, установ*,
            版本, 固件, 升级, 更新, 驱动, 章节, 条款,
            верси*, сборк*, прошивк*, обнов*, драйвер*, пункт*, раздел*""",
    }
)
_BUILD_SUFFIX = re.compile(
    r"[-+~](?:[a-z]{2}|\d{1,3}(?![\d.]))|\.(?:post|dev|rc|jar|tar|whl|zip|dll|so|Final|RELEASE)"
)
_PACKAGE = re.compile(r"(?:[=<>~]=|[a-z]{2}[-_]|\b[vV]|\^)\Z")
_IPV6_CHARACTERS = "0123456789abcdefABCDEF:"
_IPV6 = re.compile(r"(?:[0-9a-fA-F]{1,4}::?){1,7}(?:[0-9a-fA-F]{1,4}|(?<=::))(?![0-9A-Za-z_])")


def _find_ipv4(text: str, at: int) -> Iterator[Span]:
    found = _IPV4.search(text, run_start(text, at, "0123456789.[]", 24), at + 4)
    if found and not _IMPERSONAL.fullmatch(found[0]) and not _is_version(text, found):
        yield Span(*found.span(), "ip")


def _is_version(text: str, found: re.Match[str]) -> bool:
    """`7.1.5.54` could be either. The nearest cue decides, and else how small the numbers are."""
    first, second, *rest = map(int, re.findall("[0-9]+", found[0]))
    if _BUILD_SUFFIX.match(text, found.end()) or _PACKAGE.search(
        text, max(0, found.start() - 4), found.start()
    ):
        return True
    if cues := _CUES.before(text, found.start(), CUE_REACH):
        is_next = len(cues[0].gap) <= 2
        return cues[0].kind == "version" and (is_next or (first < 40 and second < 40))
    is_small = max(first, second, *rest) < 30 or (first < 40 and second < 25 and rest[0] < 25)
    is_small |= first < 40 and second == 0
    return is_small and first != 10 and not text.startswith(":", found.end())


def _find_ipv6(text: str, at: int) -> Iterator[Span]:
    start = run_start(text, at, _IPV6_CHARACTERS, 45)
    if start and text[start - 1].isascii() and text[start - 1].isalpha():  # The run began inside `addr:`.
        start = text.find(":", start) + 1
    if not (found := _IPV6.search(text, start, start + 48)):
        return
    try:
        address = IPv6Address(found[0])
    except AddressValueError:
        return
    # `a::b` is also a slice or a C++ name, and a real address starts with four digits.
    if (
        len(found[0].partition(":")[0]) == 4
        and not (address.is_reserved or address.is_multicast)
        and int(address) % 2**112 > 1
    ):
        yield Span(*found.span(), "ip")


RULES = (
    Rule(r"[0-9]\[?\.\]?[0-9]{1,3}\[?\.\]?[0-9]{1,3}\[?\.\]?[0-9]", _find_ipv4),
    Rule(r"[23f][0-9a-f]{3}:(?:[0-9a-f]{1,4}:[0-9a-f]{0,4}:|:[0-9a-f])", _find_ipv6),
)
