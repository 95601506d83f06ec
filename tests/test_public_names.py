"""The public names and signatures. A line of `public_names.txt` may be added to, but never go."""

import importlib
import inspect
from pathlib import Path

import fastguide
from fastguide.lazy import cached_property

MODULES = [
    "",
    ".integrations.llama_cpp",
    ".integrations.lmdeploy",
    ".integrations.mlx_lm",
    ".integrations.outlines",
    ".integrations.transformers",
    ".integrations.vllm",
]
NEED_A_HOST = "MLXGuideProcessor", "VLLMGuideProcessor"


def signature_of(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def describe(name, value):
    if inspect.ismodule(value):
        yield from (f"{name}.{each}" for each in vars(value) if each.isupper())
    elif inspect.isclass(value):
        yield f"{name}({value.__base__.__name__})" if issubclass(value, Exception) else name
        for member in dir(value):
            inner = getattr(value, member)
            is_ours = str(getattr(inner, "__module__", "")).startswith("fastguide")
            if not member.startswith("_") or member in (
                "__init__",
                "__call__",
                "__add__",
                "__or__",
            ):
                if isinstance(inner, cached_property):
                    continue
                if is_ours and value not in NOT_CONSTRUCTED.get(member, ()):
                    yield f"{name}.{member}{signature_of(inner)}"
                elif isinstance(inner, property):
                    yield f"{name}.{member}"
    else:
        yield name + signature_of(value)


NOT_CONSTRUCTED = {"__init__": (fastguide.Grammar, fastguide.Matcher, fastguide.TokenFSM)}


def public_names():
    for suffix in MODULES:
        module = importlib.import_module(f"fastguide{suffix}")
        for name in module.__all__:
            full = f"{suffix}.{name}".lstrip(".")
            yield from [full] if name in NEED_A_HOST else describe(full, getattr(module, name))


def test_the_public_interface_is_as_listed():
    listed = Path(__file__).with_name("public_names.txt").read_text().splitlines()
    assert list(public_names()) == listed
