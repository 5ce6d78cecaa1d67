"""Which certificate authorities a TLS connection trusts, and what to say when its handshake fails."""

import os
import pkgutil
import re
import ssl
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from space.wire.frames import ALPN_NAME
from space_client.transport.links import Untrusted


def system_authorities() -> bytes | None:
    """The authorities that Python's `ssl` trusts, in PEM. None if there are none, which leaves gRPC to use its own."""
    paths = ssl.get_default_verify_paths()
    files = [Path(name) for name in (paths.cafile, os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")) if name]
    files += Path(paths.capath).glob("????????.[0-9]") if paths.capath else []  # The names that OpenSSL looks up.
    text = b""
    for file in files:
        with suppress(OSError):
            text += file.read_bytes()
    if sys.platform == "win32":
        text += "".join(map(ssl.DER_cert_to_PEM_cert, ssl.create_default_context().get_ca_certs(True))).encode()
    certificates = re.findall(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", text)
    return b"\n".join(dict.fromkeys(certificates)) or None


def context(ca: bytes | None) -> ssl.SSLContext:
    """The context for the frames over TCP, which trusts whom the gRPC stream trusts."""
    return _context(ca or system_authorities() or pkgutil.get_data("grpc", "_cython/_credentials/roots.pem") or b"")


@lru_cache(maxsize=4)
def _context(authorities: bytes) -> ssl.SSLContext:
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.load_verify_locations(cadata=authorities.decode("ascii", "ignore"))
    trusting.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The authority that was given need not be a root.
    trusting.set_alpn_protocols([ALPN_NAME])
    return trusting


def connection_error(target: str, tls: bool, details: str) -> Exception:
    """gRPC's account of a failed connection, with the remedy if TLS may be the cause."""
    if reason := re.search(r"CERTIFICATE_VERIFY_FAILED(?:: ([\w -]+))?", details):
        return Untrusted(
            f"the certificate of {target} is not trusted{f' ({reason[1]})' if reason[1] else ''}; "
            "name its authority's PEM file with --ca, ca= or SPACE_CA"
        )
    if re.search(r"Hostname Verification|Peer name .* is not in peer certificate", details):
        return Untrusted(f"the certificate of {target} was issued for another host; use a name that it lists")
    if "WRONG_VERSION_NUMBER" in details:
        return Untrusted(f"{target} does not speak TLS; on a network that you trust, connect to grpc://{target}")
    if not tls and re.search("failed to connect.*(Socket closed|reset by peer|End of TCP stream)", details):
        return ConnectionError(f"it hung up at once; if it uses TLS, connect to grpcs://{target}")
    return ConnectionError(details)
