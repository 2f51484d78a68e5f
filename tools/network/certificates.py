"""The certificate authorities that are trusted: the system's, and those that variables name."""

import os
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import httpx2

from tools.network.errors import NetworkSetupError, causes_of

CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
# OpenSSL and Node ignore a missing path in these, so people leave such paths in them.
_MAY_NAME_MISSING_PATHS = ("SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")

# Where Linux keeps the system's store: Debian, Alpine and Arch; Fedora and RHEL; SUSE.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
)

_PEM_CERTIFICATE = re.compile(r"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[^-]+-----END [A-Z ]+-----")


def named_paths(environ: Mapping[str, str]) -> dict[str, list[Path]]:
    """Return the files and folders that each certificate variable names, for those that are set."""
    paths = {}
    for variable in CERTIFICATE_VARIABLES:
        if value := environ.get(variable, "").strip():
            names = value.split(os.pathsep) if variable == "SSL_CERT_DIR" else [value]
            paths[variable] = [Path(os.path.expanduser(name)) for name in names if name]
            if variable in _MAY_NAME_MISSING_PATHS:
                paths[variable] = list(filter(os.path.exists, paths[variable]))
    return paths


def overlooked_bundles() -> list[Path]:
    """Return the system's bundles if this Python's OpenSSL reads one of its own instead, as conda's does."""
    bundles = {Path(name).resolve() for name in SYSTEM_BUNDLES if os.path.isfile(name)}
    openssl_bundle = Path(ssl.get_default_verify_paths().openssl_cafile).resolve()
    return [] if openssl_bundle in bundles else sorted(bundles)


def make_tls_context(environ: Mapping[str, str]) -> ssl.SSLContext:
    """Make a TLS context that trusts the system's store and the certificates that `environ` names.

    This blocks. It raises NetworkSetupError if a variable names something that cannot be loaded.
    """
    context = httpx2.create_ssl_context(trust_env=False)
    # Python 3.13 began to refuse the slightly irregular certificates that many companies' proxies make.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN

    for bundle in overlooked_bundles():
        with suppress(OSError):  # If the store is damaged, a variable must still be able to stand in.
            context.load_verify_locations(cafile=bundle)

    for variable, paths in named_paths(environ).items():
        for path in paths:
            _load_certificates(context, path, variable)
    return context


def make_bundle(environ: Mapping[str, str]) -> str:
    """Return the text of one PEM file with all the trusted certificates that are in files. This blocks."""
    system = ssl.get_default_verify_paths()
    paths = [Path(system.openssl_cafile), Path(system.openssl_capath), *overlooked_bundles()]
    for named in named_paths(environ).values():
        paths += named

    certificates = []
    for path in paths:
        for file in _readable_files_at(path):
            certificates += _certificates_in(file)
    return "".join(f"{certificate}\n" for certificate in dict.fromkeys(certificates))


def verification_failure(error: BaseException) -> str | None:
    """Return why a certificate failed verification, if that is what led to the error."""
    for cause in causes_of(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return getattr(cause, "verify_message", None) or str(cause)
    return None


def untrusted_certificate_error(owner: str, reason: str, environ: Mapping[str, str]) -> NetworkSetupError:
    """Make the error for a certificate that failed verification. `owner` is the server or proxy."""
    sources = ", ".join(["the system's store", *named_paths(environ)])
    return NetworkSetupError(
        f"The certificate of {owner} is not trusted ({reason.rstrip('.')}). "
        f"It was checked against: {sources}. "
        "If your company has its own certificate authority, name that authority's PEM file in SSL_CERT_FILE."
    )


def _load_certificates(context: ssl.SSLContext, path: Path, variable: str) -> None:
    """Trust the certificates in the file or folder that `variable` names. Raises NetworkSetupError."""
    try:
        if path.is_dir():
            context.load_verify_locations(capath=path)
        else:
            context.load_verify_locations(cafile=path)
    except OSError as error:
        reason = "it is not in PEM format" if isinstance(error, ssl.SSLError) else error.strerror
        raise NetworkSetupError(
            f"The certificates in {variable} ({path}) cannot be loaded: {reason}. "
            f"Correct or unset {variable}."
        ) from error


def _readable_files_at(path: Path) -> Iterator[Path]:
    """Yield the files in a folder, or the path itself if it is a file."""
    candidates = sorted(path.glob("*")) if os.path.isdir(path) else [path]
    return (file for file in candidates if os.path.isfile(file) and os.access(file, os.R_OK))


def _certificates_in(file: Path) -> list[str]:
    return _PEM_CERTIFICATE.findall(file.read_text("ascii", errors="ignore"))
