"""Writes each fuzz target's first corpus, cut small from real traces, replies and journals."""

import gzip
import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT.parent / "shared/data"
MAX_LEN = 16384
# So many spans of each capture, and values of each attribute, are enough to start from.
SPANS = 12
VALUES = 3


def varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def members(message: bytes, number: int) -> Iterator[bytes]:
    """The values of one field, in a message whose fields all have a length."""
    at = 0
    while at < len(message):
        tag, at = varint(message, at)
        length, at = varint(message, at)
        if tag >> 3 == number:
            yield message[at : at + length]
        at += length


def field(number: int, body: bytes) -> bytes:
    out, length = bytearray([number << 3 | 2]), len(body)
    while length >= 0x80:
        out.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes(out) + bytes([length]) + body


def protobuf_requests() -> Iterator[bytes]:
    for path in DATA.glob("captures/*.pb"):
        resources = members(path.read_bytes(), 1)
        scopes = (scope for resource in resources for scope in members(resource, 2))
        spans = [field(2, span) for scope in scopes for span in members(scope, 2)]
        for index in range(min(SPANS, len(spans))):
            for count in (1, 4):
                yield field(1, field(2, b"".join(spans[index : index + count])))


def json_spans() -> Iterator[list[dict]]:
    for path in DATA.glob("captures/*.jsonl"):
        requests = map(json.loads, path.read_text().splitlines())
        resources = (each for request in requests for each in request["resourceSpans"])
        scopes = (each for resource in resources for each in resource["scopeSpans"])
        yield [span for scope in scopes for span in scope["spans"]]


def json_requests() -> Iterator[bytes]:
    for spans in json_spans():
        for span in spans[:4]:
            request = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
            yield json.dumps(request).encode()
    yield from map(Path.read_bytes, DATA.glob("otlp-json/*.json*"))


def requests() -> Iterator[bytes]:
    yield from json_requests()
    yield from protobuf_requests()
    small = min(protobuf_requests(), key=len)
    for flag, body in enumerate([small, gzip.compress(small)]):
        yield body
        yield bytes([flag]) + len(body).to_bytes(4, "big") + body


def content() -> Iterator[bytes]:
    for spans in json_spans():
        values: dict[str, list[str]] = {}
        for pair in (pair for span in spans for pair in span.get("attributes", [])):
            text = pair["value"].get("stringValue", "")
            if text.startswith(("[", "{")):
                values.setdefault(pair["key"], []).append(text)
        for key, texts in values.items():
            yield from (f"{key}\n{text}".encode() for text in texts[:VALUES])
    # The redactor's tests have an example of everything that it looks for.
    tests = ROOT / "crates/runtail-core/tests/engine/redact.rs"
    for line in tests.read_text().splitlines():
        if '"' in line:
            yield b"input.value\n" + line.strip().encode()


def providers() -> Iterator[bytes]:
    for path in DATA.glob("responses/*.re*"):
        yield path.read_bytes()[:MAX_LEN]


def cases() -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        own = {"RUNTAIL_DIR": folder, "RUNTAIL_CONTENT": "full"}
        for command in (
            ["demo", "--runs", "30", "--out", f"{folder}/spans"],
            ["freeze", f"{folder}/spans", "--out", f"{folder}/cases/"],
        ):
            subprocess.run(
                [ROOT / "target/debug/runtail", *command],
                env=own,
                check=True,
                stdout=subprocess.DEVNULL,
            )
        yield from map(Path.read_bytes, Path(folder).glob("cases/*"))


def files() -> Iterator[bytes]:
    yield from cases()
    yield from json_requests()
    for path in ROOT.glob("tests/samples/journal/*/*/*"):
        yield path.read_bytes().rstrip(b"\0")
    for request in sorted(protobuf_requests(), key=len)[:SPANS]:
        yield from (request, gzip.compress(request))
        yield len(request).to_bytes(4, "big") + request
    for path in DATA.glob("traces/*.jaeger.json"):
        trace = json.loads(path.read_text())["data"][0]
        for span in trace["spans"][:SPANS]:
            yield json.dumps({"data": [trace | {"spans": [span]}]}).encode()


if __name__ == "__main__":
    for target in (requests, content, providers, files):
        corpus = Path(sys.argv[1], target.__name__)
        corpus.mkdir(parents=True)
        for seed in target():
            if len(seed) <= MAX_LEN:
                (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
