"""A throwaway certificate, and the environment that makes Dask require it."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def tls_environment(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tests")])
    certificate = x509.CertificateBuilder(
        name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(1),
        now + timedelta(1),
    ).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, folder / "tls.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    settings = ["CA_FILE", *(f"{role}__CERT" for role in ("SCHEDULER", "WORKER", "CLIENT"))]
    return {f"DASK_DISTRIBUTED__COMM__TLS__{setting}": str(path) for setting in settings} | {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "true"
    }
