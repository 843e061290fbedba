"""Every random stream comes from the user's seed and a purpose, hashed together."""

import hashlib

DEFAULT_SEED = 1


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Returns a 63-bit seed, unrelated to that of any other seed or purpose."""
    digest = hashlib.sha256("/".join(map(str, (seed, *purpose))).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1
