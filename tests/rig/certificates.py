"""Certificates for the tests' own servers."""

import datetime
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def certificate(folder, host):
    """A self-signed certificate, with its key, in one file."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={host}")
    now, day, pem = datetime.datetime.now(datetime.UTC), datetime.timedelta(1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := folder / f"{host}.pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem) + secret
    )
    return path


def authority_and_server(folder, *hosts):
    """A company's certificate authority as a file, and a server's TLS context that it vouches for."""
    key = ec.generate_private_key(ec.SECP256R1())
    server_key = ec.generate_private_key(ec.SECP256R1())
    issuer = x509.Name.from_rfc4514_string("CN=Company")
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(1)
    pem = serialization.Encoding.PEM

    def issue(subject, public_key, extension):
        builder = x509.CertificateBuilder(issuer, subject, public_key, 1, now - day, now + day)
        return builder.add_extension(extension, critical=False).sign(key, hashes.SHA256()).public_bytes(pem)

    authority = folder / "authority" / "11a9ec0d.0"  # as `openssl rehash` names it
    authority.parent.mkdir()
    authority.write_bytes(issue(issuer, key.public_key(), x509.BasicConstraints(ca=True, path_length=None)))

    names = x509.SubjectAlternativeName([x509.DNSName(host) for host in hosts])
    issued = issue(x509.Name.from_rfc4514_string("CN=Server"), server_key.public_key(), names)
    secret = server_key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "server.pem").write_bytes(issued + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.pem")
    return authority, tls
