"""Who may see the pages, and what a browser may do with them."""

import hashlib
import hmac
from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from flask import Flask, Response, abort, redirect, render_template, request
from flask.typing import ResponseReturnValue
from itsdangerous import BadSignature, TimestampSigner

from tracetap_record.times import DAY_S

SIGNED_IN_S = DAY_S
# Plotly adds its rules to an empty <style> element through the CSS object model. This is the hash of "".
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_PUBLIC_ENDPOINTS = ("static", "theme", "sign_in")


@dataclass(frozen=True, slots=True)
class Access:
    token: str | None = None
    hosts: Collection[str] = ()  # Names that are accepted besides `localhost` and IP addresses.

    def install(self, app: Flask) -> None:
        app.before_request(self._check)
        app.after_request(_add_headers)
        app.add_url_rule("/sign-in", "sign_in", self._sign_in, methods=["POST"])

    def _check(self) -> ResponseReturnValue | None:
        if request.endpoint == "healthz":  # Probes name the pod's address, and have no token.
            return None
        # Without this, a site could point its own name at 127.0.0.1 and read the pages as its own.
        if not self._accepts_host():
            return _refusal(
                "This host name is not accepted. Start tracetap ui with --allow-host NAME, "
                "or add it to the Helm chart's ui.allowHosts."
            )
        if _is_from_another_site():
            return _refusal("Other sites may link to these pages, but not load them.")
        if self.token and request.endpoint not in _PUBLIC_ENDPOINTS and not self._is_signed_in():
            page = render_template("sign_in.html", next=request.full_path)
            return page, 401, {"WWW-Authenticate": "Bearer"}
        return None

    def _accepts_host(self) -> bool:
        try:
            name = (urlsplit(f"//{request.host}").hostname or "").rstrip(".")
            # No other site can take over an IP address as it can a name.
            return name in ("localhost", *self.hosts) or ip_address(name).is_loopback or bool(self.token)
        except ValueError:
            return False

    def _is_signed_in(self) -> bool:
        if request.authorization and self._is_token(request.authorization.token or ""):
            return True
        try:
            return bool(self._signer().unsign(request.cookies.get(_cookie_name(), ""), SIGNED_IN_S))
        except BadSignature:
            return False

    def _sign_in(self) -> ResponseReturnValue:
        if not self.token:
            abort(404)
        wanted = request.form.get("next", "")
        is_own_page = wanted[:1] == "/" and wanted[1:2] not in ("/", "\\") and wanted.isprintable()
        if not self._is_token(request.form.get("token", "")):
            return render_template("sign_in.html", next=wanted, is_wrong=True), 401
        response = redirect(wanted if is_own_page else "/", 303)
        response.set_cookie(
            _cookie_name(),
            self._signer().sign("signed-in").decode(),
            httponly=True,
            samesite="Lax",
            secure=(request.origin or "").startswith("https:"),
        )
        return response

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), (self.token or "").encode())

    def _signer(self) -> TimestampSigner:
        return TimestampSigner(self.token or "", "tracetap-ui", digest_method=hashlib.sha256)


def _cookie_name() -> str:
    """Browsers share cookies between the ports of a host, so each port has its own name."""
    return f"tracetap-{hashlib.sha256(request.host.encode()).hexdigest()[:8]}"


def _is_from_another_site() -> bool:
    if request.origin is not None and request.origin.partition("://")[2].lower() != request.host.lower():
        return True
    is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    return is_foreign and request.headers.get("Sec-Fetch-Dest") != "document"


def _refusal(text: str) -> Response:
    return Response(text + "\n", 403, mimetype="text/plain")


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")  # Conversations stay out of the disk cache.
    return response
