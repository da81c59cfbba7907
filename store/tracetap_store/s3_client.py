"""A client for S3, set up from the AWS_* variables alone."""

import logging
import os
import re
from functools import partial
from typing import Any

import botocore.session
from botocore import UNSIGNED, credentials
from botocore.config import Config
from botocore.utils import InstanceMetadataFetcher

from tracetap_record.errors import TracetapError

CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_METADATA_ENDPOINT",
)
SILENCE_S = 15  # An attempt fails when the server has sent nothing for this long.
ATTEMPTS = 3

logging.getLogger("botocore").setLevel(logging.ERROR)  # It logs routine steps, such as finding credentials.


def check_credentials(location: str) -> None:
    if not (_is_set("AWS_SKIP_SIGNATURE") or _first(*CREDENTIAL_VARIABLES)):
        raise TracetapError(
            f"No credentials for {location}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or AWS_METADATA_ENDPOINT to use an EC2 instance's role."
        )


def endpoint_from_variables() -> str | None:
    endpoint = _first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    if endpoint and not re.fullmatch(r"https?://[^\s/]+(/\S*)?", endpoint):
        raise TracetapError("AWS_ENDPOINT_URL should be a URL, such as http://127.0.0.1:9000.")
    return endpoint


def new_client(endpoint: str | None, region: str | None) -> Any:
    region = region or _first("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
    session = botocore.session.Session(
        session_vars={  # Read no profile and nothing in ~/.aws.
            "profile": (None, None, None, None),
            "config_file": (None, None, os.devnull, None),
            "credentials_file": (None, None, os.devnull, None),
        }
    )
    session.set_config_variable("region", region)
    session.set_config_variable("ignore_configured_endpoint_urls", True)  # S3's endpoint is not for STS.
    session.register_component("credential_provider", _credential_chain(session))
    config = Config(
        signature_version=UNSIGNED if _is_set("AWS_SKIP_SIGNATURE") else "s3v4",
        connect_timeout=SILENCE_S,
        read_timeout=SILENCE_S,
        retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
        # The signature covers the data's SHA-256. Many stores refuse the library's own checksum headers.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        s3={
            "payload_signing_enabled": True,
            "addressing_style": "virtual" if _is_set("AWS_VIRTUAL_HOSTED_STYLE_REQUEST") else "auto",
        },
    )
    return session.create_client("s3", endpoint_url=endpoint, config=config)


def _credential_chain(session: Any) -> Any:
    """Look for credentials, but unlike botocore's default, ask a metadata server only if one is named."""
    sts_client = partial(session.create_client, endpoint_url=_first("AWS_ENDPOINT_URL_STS"))
    providers = [
        credentials.EnvProvider(),
        credentials.AssumeRoleWithWebIdentityProvider(dict, sts_client, profile_name=None),
        credentials.ContainerProvider(),
    ]
    if address := _first("AWS_METADATA_ENDPOINT"):
        fetcher = InstanceMetadataFetcher(
            num_attempts=ATTEMPTS, config={"ec2_metadata_service_endpoint": address}
        )
        providers.append(credentials.InstanceMetadataProvider(fetcher))
    return credentials.CredentialResolver(providers)


def _first(*variables: str) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")
