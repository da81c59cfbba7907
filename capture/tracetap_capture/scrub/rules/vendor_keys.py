"""Keys and tokens whose shape gives them away."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.rules.values import has_filler, looks_random
from tracetap_capture.scrub.spans import CLEAN, Rule, Span, any_of, around, following

# What a vendor puts before the random part. Letter case counts.
_PREFIXES = any_of(
    # Model providers: OpenAI, Anthropic and the many that copy their shape; then Hugging Face, Groq, xAI,
    # Replicate, Perplexity, NVIDIA, Fireworks, Cerebras, Together, Pinecone, LangSmith, Tavily, Jina, Voyage.
    r"""sk- sk_ sess- hf_ api_org_ gsk_ xai- r8_ pplx- nvapi- fw_ csk- tgp_v1_ pcsk_ lsv2_ tvly- jina_
    pa- bce-v3/ wandb_v1_ """
    # Code hosts and package registries: GitHub, GitLab, Atlassian, npm, PyPI, RubyGems, Docker, JFrog.
    r"""gh[pousr]_ github_pat_ gl(?:pat|dt|rt|ptt|cbt|ft|oas|agent|imt|soat)- GR1348941 ATATT ATCTT
    ATBB npm_ pypi- rubygems_ dckr_[op]at_ AKCp cmVmdGtu CLOJARS_ sq[apu]_ CCIPAT_ bkua_ """
    # Clouds: Google, Yandex, DigitalOcean, Vault, Doppler, Databricks, Fly, Netlify, Heroku, Pulumi,
    # PlanetScale, Supabase, Tailscale, Grafana, New Relic, Dynatrace, Sentry, 1Password, age.
    r"""AIza ya29\. GOCSPX- 1//0 AQVN y[0-3]_ t1\. do[opr]_v1_ hv[sbr]\. dp\.(?:pt|st|ct|sa)\. dapi
    fo1_ fm[12]_ nfp_ HRKU- pul- pscale_ sbp_ sb_secret_ tskey- glc_ glsa_ NR(?:AK|II|JS)- dt0c01\.
    sntry[su]_ ops_ AGE-SECRET-KEY-1 """
    # Payments: Stripe, Square, Shopify, Razorpay, Braintree.
    r"""[rp]k_(?:live|test|prod)_ whsec_ sq0(?:atp|csp|idp)- shp(?:at|ca|pa|ss)_ rzp_(?:live|test)_
    access_token\$production\$ """
    # Messaging and work tools: Slack, SendGrid, Mailgun, Brevo, Resend, Facebook, Notion, Linear, Figma,
    # Postman, HubSpot, Dropbox, Mapbox, VK.
    r"""xox[abcdeoprs][-.] xapp- SG\. key- xkeysib- re_ EAA[A-Z] secret_ ntn_ lin_api_ figd_ PMAK-
    pat-(?:na|eu)1- sl\. [sp]k\.eyJ vk1\.a\. """
)
_CUSTOMARY = "_(?:live|pat|sk|secret|api|key)_"  # After the name of any vendor that follows the custom.
_ANY_PREFIX = f"(?:{_PREFIXES}|[a-z]+{_CUSTOMARY})"
_BODY = r"[A-Za-z0-9_-]{16,}+(?:[.+/$][A-Za-z0-9_-]{8,}+)*+={0,2}"
_START, _END = r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])"
_PREFIXED = re.compile(rf"{_START}{_ANY_PREFIX}(?:[A-Za-z0-9_-]{{1,15}}\.)?{_BODY}")
_PREFIX, _BODY_START = re.compile(rf"{_START}{_ANY_PREFIX}\Z"), re.compile(r"[A-Za-z0-9_.-]{16}")
MAX_PREFIX = 28

# Keys of a fixed length, and those with no prefix. Each has its trigger, then its shape.
_FIXED_SHAPES = (
    # AWS, Alibaba, Tencent and Volcengine access keys.
    (
        r"(?:A[KS]IA|ABIA|ACCA)[A-Z0-9]{8}",
        r"(?:A[KS]IA|ABIA|ACCA)(?:[A-Z2-7]{16}|(?=[A-Z]*[0-9])[A-Z0-9]{16,20})",
    ),
    (r"(?:LTAI|AKID|AKLT)[A-Z0-9]{8}", r"(?:LTAI|AKID|AKLT)[A-Za-z0-9]{12,60}"),
    (r"(?-i:SK|AC)[0-9a-f]{12}", r"(?:SK|AC)[0-9a-f]{32}"),  # Twilio
    (r"-us[0-9]", r"[0-9a-f]{32}-us[0-9]{1,2}"),  # Mailchimp
    (r"[0-9][a-f]*\.[a-z0-9]{16}", r"[0-9a-f]{32}\.(?=[a-z]*[A-Z])[A-Za-z0-9]{16}"),  # Zhipu
    (r"[0-9]{6}:[a-z0-9_-]{12}", r"(?:bot)?[0-9]{6,12}:(?=[\w-]*[A-Z])[A-Za-z0-9_-]{33,40}"),  # Telegram
    (
        r"\.[\w-]{6}\.[\w-]{20}",
        r"[MNO][A-Za-z0-9_-]{22,27}\.[\w-]{6}\.(?=[\w-]*[0-9])[\w-]{27,40}",
    ),  # Discord
    (r"[0-9]Q~", r"[A-Za-z0-9_~.-]{3}[0-9]Q~[A-Za-z0-9_~.-]{31,34}"),  # Microsoft Entra
    (r"pat[a-z0-9]{14}\.[0-9a-f]{4}", r"pat[A-Za-z0-9]{14}\.[0-9a-f]{64}"),  # Airtable
    (r"\.atlasv1\.", r"[A-Za-z0-9]{14}\.atlasv1\.[A-Za-z0-9_=-]{40,90}"),  # Terraform
    (
        r"-[a-z0-9]{5}-[a-z0-9]{5}-[a-z0-9]{5}-",
        r"(?=[A-Z-]*\d)(?=[\d-]*[A-Z])[A-Z\d]{5}(?:-[A-Z\d]{5}){4}",
    ),  # Licences
    # Any other vendor's: a short prefix, then more random characters than the ids of objects have.
    (
        r"_[a-z0-9]{32}",
        r"[a-z]{2,8}_(?=[a-z0-9]*[A-Z])(?=[A-Z0-9]*[a-z])(?=[A-Za-z]*\d)[A-Za-z0-9]{32,128}",
    ),
    # Password hashes in crypt's format.
    (
        r"\$(?:2[abxy]|[156y]|apr1|argon2i?d?)\$",
        r"\$(?:2[abxy]|[156y]|apr1|argon2i?d?)\$[A-Za-z0-9$./+=,]{22,140}",
    ),
)

# Whoever knows such an address can post to it.
_WEBHOOKS = any_of(
    r"""hooks\.slack\.com/(?:services|workflows|triggers)/ discord(?:app)?\.com/api/webhooks/
    webhook\.office\.com/webhookb2/ /open-apis/bot/v2/hook/ hooks\.zapier\.com/hooks/catch/"""
)

# With these prefixes the rest need not look random: people do type sk-abcdefghijklmnopqrstuvwxyz123456.
_SURE = re.compile(
    r"(?:sk-(?:[a-z0-9]{2,7}-){0,2}|[srp]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|hf_|AIza|xox.-[0-9-]*)"
    r"(?:(?=[A-Za-z_-]{0,60}[0-9])[A-Za-z0-9]{10}|[A-Za-z]{24})"
    r"|AIza[\w-]{35}|glpat-[\w-]{20}"
)


def _find_prefixed(text: str, at: int) -> Iterator[Span]:
    prefix = _PREFIX.search(text, max(0, at - MAX_PREFIX), at) if _BODY_START.match(text, at) else None
    if prefix and (found := _PREFIXED.match(text, prefix.start())):
        is_key = looks_random(found[0][3:]) or (_SURE.match(found[0]) and not has_filler(found[0]))
        yield Span(*found.span(), "key" if is_key else CLEAN)


_JWT_REST = re.compile(r"[A-Za-z0-9_=-]*+(?P<parts>(?:\.[A-Za-z0-9_=+/-]++){1,4})?")


def _find_jwt(text: str, at: int) -> Iterator[Span]:
    start = at - len("eyJ12345")
    if text.startswith("eyJ", start) and (found := _JWT_REST.match(text, at)):
        yield Span(start, found.end(), "key" if len(found["parts"] or "") > 10 else CLEAN)


RULES = (
    Rule(rf"(?-i:{_PREFIXES}|{_CUSTOMARY})", _find_prefixed),
    Rule(r"(?-i:eyJ)[a-z0-9_-]{5}", _find_jwt),
    Rule(_WEBHOOKS, following(r"(?P<value>[A-Za-z0-9/@_-]{20,300})", "key", looks_random)),
    *(Rule(trigger, around(_START + shape + _END, "key", 64, 160)) for trigger, shape in _FIXED_SHAPES),
)
