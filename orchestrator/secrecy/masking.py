"""Replaces known secrets in a text, or in a stream of output, with the names of their variables.

Every run starts a process that imports this module, so it uses only the quickest parts of the standard library.
"""

import codecs
import json
import re
from binascii import b2a_base64
from collections.abc import Iterator, Mapping


class Mask:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        """`secrets` maps each secret to the name that takes its place."""
        self._labels = {form: f"[{name}]" for secret, name in secrets.items() if secret for form in _forms(secret)}
        # No escaping changes letters and digits. One search for a run of them rules out most forms of a secret.
        self._forms_by_clue: dict[str, list[str]] = {}
        for secret in filter(None, secrets):
            clue = max(re.split(r"[^A-Za-z0-9]", secret), key=len)
            for form in _forms(secret):
                self._forms_by_clue.setdefault(clue if clue in form else form, []).append(form)

    def __call__(self, text: str) -> str:
        return self._split(text, len(text))[0]

    def places(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Where each secret starts and ends in a text, with its name. They may overlap."""
        return ((start, end, self._labels[text[start:end]][1:-1]) for start, end in self._spans(text))

    def split(self, text: str) -> tuple[str, str]:
        """Mask a text that may go on. Returns what is settled, and the end that could be the start of a secret."""
        return self._split(text, min((_unfinished_from(text, form) for form in self._labels), default=len(text)))

    def _split(self, text: str, settled: int) -> tuple[str, str]:
        pieces, done = [], 0
        for start, end in sorted(self._spans(text), key=lambda span: (span[0], -span[1])):
            if end > settled:
                settled = max(done, min(start, settled))
                break
            if end > done:
                pieces += [text[done:start], self._labels[text[start:end]]]
                done = end
        return "".join([*pieces, text[done:settled]]), text[settled:]

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for clue, forms in self._forms_by_clue.items():
            for form in forms if clue in text else ():
                end = 0
                while (start := text.find(form, end)) >= 0:
                    yield start, (end := start + len(form))


class MaskedStream:
    """Masks output that arrives in pieces, wherever the pieces were cut. Bytes that are not UTF-8 pass unchanged."""

    def __init__(self, mask: Mask) -> None:
        self._mask, self._held = mask, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")

    def feed(self, piece: bytes) -> bytes:
        settled, self._held = self._mask.split(self._held + self._decoder.decode(piece))
        return settled.encode(errors="surrogateescape")

    def flush(self) -> bytes:
        rest, self._held = self._held + self._decoder.decode(b"", final=True), ""
        return self._mask(rest).encode(errors="surrogateescape")


def _unfinished_from(text: str, form: str) -> int:
    """Where the longest end of `text` begins that is only the start of `form`."""
    start = max(0, len(text) - len(form) + 1)
    while (start := text.find(form[0], start)) >= 0:
        if form.startswith(text[start:]):
            return start
        start += 1
    return len(text)


def _forms(secret: str) -> set[str]:
    """The ways in which programs print a value: plain, quoted, in JSON, in a URL, and in base64."""
    in_json = {json.dumps(secret, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False)}
    # Agents log a tool's JSON output as a string inside their own JSON.
    in_json |= {json.dumps(form, ensure_ascii=False)[1:-1] for form in in_json}
    quoted = {re.sub(r"(['\\])", r"\\\1", secret), secret.replace("'", "'\\''"), secret.replace("'", "'\"'\"'")}
    raw = secret.encode(errors="surrogateescape")
    in_url = {
        "".join(chr(byte) if chr(byte) in kept or bytes([byte]).isalnum() else escape % byte for byte in raw)
        for kept in ("-._~", "-._~/", "-._~!*'()")
        for escape in ("%%%02X", "%%%02x")
    }
    # The last character of base64 depends on what follows, such as the newline from `echo`.
    in_base64 = {b2a_base64(raw).decode()[: len(raw) * 4 // 3]} if len(raw) >= 8 else set()
    return {secret, *in_json, *quoted, *in_url, *(form.replace("%20", "+") for form in in_url), *in_base64}
