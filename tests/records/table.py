"""The records that every writer and every reader must carry unchanged."""

import json
import random
from dataclasses import dataclass

MARKER = "claim-check"

# The longest value that each leaves inline, and the longest that a reference may be.
LIMITS = {"check_in": 990_000, "librdkafka": 999_964, "the jar": 1_015_808, "a reference": 65_536}


@dataclass(frozen=True)
class Row:
    name: str
    value: bytes | None
    has_stale_header: bool = False
    # A plain producer cannot send it: it is too large, or would be forwarding a reference.
    needs_the_library: bool = False


def rows(reference):
    """`reference` points to an object in the readers' store, so a reader that follows it gets wrong bytes."""
    typed = json.loads(reference)
    untyped = {name: value for name, value in typed.items() if name != "type"}

    def text(fields, **layout):
        return json.dumps(fields, **layout).encode()

    data = {
        "null": None,
        "empty": b"",
        "one byte": b"{",
        "bytes that are not text": b"{\xff\x00\xfe",
        "an event with v and uri": b'{"v":2,"uri":"/checkout","user":7}',
        "an event with v and a URL": text({"v": 1, "uri": typed["uri"]}),
        "an event of our type": text({"type": MARKER, "ticket": 7}),
        "a newer version without type": text({**untyped, "v": 2}),
        "half a reference": reference[:-20],
        "a reference in a list": b"[" + reference + b"]",
        "a reference in a field": text({"original": typed}),
        "two references": reference + b"\n" + reference,
        "a reference padded past its limit": reference.ljust(LIMITS["a reference"] + 1),
    }
    look_alikes = {
        "a reference": reference,
        "a reference without type": text(untyped),
        "a reference as an editor saves it": b"\xef\xbb\xbf " + text(typed, indent=2).replace(b"\n", b"\r\n") + b"\r\n",
        "a reference with escapes": reference.replace(b'claim-check"', b'claim\\u002dcheck"'),
        "a reference padded to its limit": reference.ljust(LIMITS["a reference"]),
        "a reference to another store": text({**typed, "uri": "file:///elsewhere/object"}),
        "a newer reference": text({"v": 2, "type": MARKER, "parts": []}),
    }
    sizes = {
        f"{name}'s limit {extra:+}": random.Random(limit + extra).randbytes(limit + extra)
        for name, limit in LIMITS.items()
        if name != "a reference"
        for extra in (0, 1)
    }
    large = random.Random(0).randbytes(1_100_000)
    stale = {name: data[name] for name in ("null", "empty", "an event with v and uri", "half a reference")}
    return [
        *(Row(name, value) for name, value in data.items()),
        *(Row(name, value, needs_the_library=True) for name, value in {**look_alikes, **sizes}.items()),
        *(
            Row(f"{name}, with a stale header", value, has_stale_header=True, needs_the_library=True)
            for name, value in {**stale, "large": large}.items()
        ),
    ]
