"""Masking known secrets in a text and in a stream."""

import base64
import itertools
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.secrecy.masking import Mask, MaskedStream

SECRET = "p@ss/it's \"é"
MASK = Mask({SECRET: "A", "token-1234": "SHORT", "token-1234-long": "LONG"})


@pytest.mark.parametrize(
    "written",
    [
        SECRET,
        quote(SECRET),
        quote_plus(SECRET),
        quote(SECRET, safe="'").lower(),
        SECRET.replace("'", "\\'"),
        shlex.quote(SECRET)[1:-1],
        json.dumps(SECRET)[1:-1],
        json.dumps(json.dumps(SECRET)[1:-1])[1:-1],
        base64.b64encode(SECRET.encode()).decode()[:17],
    ],
)
def test_a_secret_is_masked_however_it_is_written(written):
    assert MASK(f"triago:{written}@db") == "triago:[A]@db"


@given(st.sets(st.integers(0, 70)))
def test_a_stream_is_masked_wherever_it_is_cut(cuts):
    output = b"\xff " + f"{SECRET} token-1234-long token-1234token-1234-lo token-12".encode()
    stream, ends = MaskedStream(MASK), [0, *sorted(cuts), None]
    pieces = [stream.feed(output[start:end]) for start, end in itertools.pairwise(ends)]
    assert b"".join([*pieces, stream.flush()]) == b"\xff [A] [LONG] [SHORT][SHORT]-lo token-12"


def test_only_what_could_begin_a_secret_is_held_back():
    assert MaskedStream(MASK).feed(b"no newline yet... tok") == b"no newline yet... "
