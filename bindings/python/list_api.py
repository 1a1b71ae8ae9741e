"""Prints the public API of the installed package, one item a line, for public-api.txt.

Each parameter has a line of its own, so that a new optional parameter adds a line and changes none.
"""

import inspect

import kafka_claim_check
from kafka_claim_check import _native, aio, prometheus

PROTOCOLS = {f"__{name}__" for name in ("enter", "exit", "iter", "next", "aenter", "aexit", "aiter", "anext", "len")}
# Only the package creates these, so their constructors are not public.
RETURNED_ONLY = (
    kafka_claim_check.ClusterMetadata,
    kafka_claim_check.Delivered,
    kafka_claim_check.Message,
    aio.Reader,
    _native.Unresolved,
)


def parameters(name, function):
    given = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    for position, parameter in enumerate(given):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {position}"
        yield f"{name}({parameter.replace(annotation=parameter.empty)}) {place}"


def members(name, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("kafka_claim_check")]
    for member in {member for base in own for member in (*vars(base), *inspect.get_annotations(base))}:
        value = getattr(kind, member, None)
        if member in PROTOCOLS:
            yield f"{name}.{member}"
        elif member.startswith("_"):
            continue
        elif callable(value):
            yield f"{name}.{member} {'async method' if inspect.iscoroutinefunction(value) else 'method'}"
            yield from parameters(f"{name}.{member}", value)
        else:
            yield f"{name}.{member} attribute"


def describe(name, item):
    if inspect.isfunction(item):
        yield f"{name} function"
    elif not inspect.isclass(item):
        yield f"{name} = {item!r}"
    elif issubclass(item, Exception):
        yield f"{name} exception, extends {item.__base__.__name__}"
        if item is kafka_claim_check.ClaimCheckError:
            yield from members(name, item)
    else:
        yield f"{name} class"
        yield from members(name, item)
        if item not in RETURNED_ONLY:
            yield from parameters(name, item)


items = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (kafka_claim_check, aio, prometheus)
    for name in module.__all__
}
items["kafka_claim_check.ClaimCheckError.record"] = _native.Unresolved
print(*sorted(line for name, item in items.items() for line in describe(name, item)), sep="\n")
