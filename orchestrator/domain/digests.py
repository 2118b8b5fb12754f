"""The digest by which a stored fact is known to be still true of what it was recorded for."""


def digest_of(text: str) -> str:
    # Loading OpenSSL is slow, and most commands need no digest.
    from hashlib import sha256

    return sha256(text.encode()).hexdigest()
