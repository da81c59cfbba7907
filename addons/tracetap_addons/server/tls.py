"""TLS on either side, from the standard library. mitmproxy's own would make a CA and accept any name."""

import ssl

from tracetap_capture.settings.proxy import ProxySettings
from tracetap_record.errors import TracetapError

_PROTOCOLS = ["http/1.1"]


def for_clients(settings: ProxySettings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(_PROTOCOLS)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise TracetapError(
            f"Cannot use tls_cert {settings.tls_cert}: {error.strerror}. "
            "Give a PEM certificate, and its unencrypted key as tls_key."
        ) from None
    return context


def for_upstream(settings: ProxySettings) -> ssl.SSLContext | None:
    if not settings.upstream.startswith("https:"):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.upstream_ca)
    except OSError as error:
        raise TracetapError(
            f"Cannot use upstream_ca {settings.upstream_ca}: {error.strerror}. Give certificates in PEM."
        ) from None
    # Python 3.13 would refuse home-made certificates that curl and Python 3.12 accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(_PROTOCOLS)
    return context
