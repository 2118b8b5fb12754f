"""Made-up secrets. They are put together here, so that no scanner finds one in the repository."""

import random
import string


def random_text(length, seed=0, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(seed).choices(letters, k=length))


def token(seed=0):
    return "ghp" + "_" + random_text(36, seed)


def private_key(seed=0):
    lines = [random_text(64, f"{seed} {line}") for line in range(4)]
    return "\n".join(["-----BEGIN RSA " + "PRIVATE KEY-----", *lines, "-----END RSA " + "PRIVATE KEY-----"])
