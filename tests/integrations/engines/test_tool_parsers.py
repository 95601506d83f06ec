"""vLLM's own tool parsers read back random replies, and the arguments fit their schemas."""

import json
import os
import re

import jsonschema
import pytest
from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tool_parsers import ToolParserManager, structural_tag_registry

from fastguide import Grammar, Guide
from fastguide.grammar.tools.families import FAMILIES
from fastguide.integrations.vllm import tool_parsers
from fastguide.templates import sample_call
from harness import inputs
from tests.grammar import tool_samples as samples
from tests.grammar.tool_samples import TOOLS
from tests.integrations.engines.cases import MODEL

# Harmony's parser needs a vocabulary from the network, and Cohere's reads an older format.
PARSERS = {
    "deepseek_r1": "deepseek_v3",
    "deepseek_v3_1": "deepseek_v31",
    "deepseek_v3_2": "deepseek_v32",
    "deepseek_v4": "deepseek_v4",
    "deepseek_v4_1": "deepseek_v41",
    "exaone": "hermes",
    "gemma_4": "gemma4",
    "glm_4_7": "glm47",
    "kimi": "kimi_k2",
    "kimi_k3": "kimi_k3",
    "llama": "llama3_json",
    "mimo": "mimo",
    "minimax": "minimax_m2",
    "minimax_m3": "minimax_m3",
    "pythonic": "pythonic",
    "qwen_3": "hermes",
    "qwen_3_5": "qwen3_xml",
    "qwen_3_coder": "qwen3_coder",
}
# These formats say that `12` is a string, but vLLM still makes it an integer if the schema has one.
COERCED = ("deepseek_v3_2", "deepseek_v4", "deepseek_v4_1", "gemma_4", "llama")
MARKER = r"<[^<>\s]+>|\[[A-Z_]+\]"
STOP = r"<\|(im_end|eot_id|message_sep)\|>\s*$"
TEMPLATES = inputs.data_folder() and sorted(inputs.data_folder().glob("chat_templates/*/*.jinja"))
WALKS = 80 * int(os.environ.get("FASTGUIDE_FUZZ", 1))


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.add_tokens(samples.SPECIALS, special_tokens=True)
    return tokenizer


def has_quoted_marker(reply, format):
    """vLLM splits a reply at its markers, even at one within a string."""
    arguments = json.dumps([call.arguments for call in reply.calls], ensure_ascii=False)
    return any(marker in arguments for marker in (*FAMILIES[format].markers, "<parameter"))


@pytest.mark.parametrize(("format", "parser"), PARSERS.items())
def test_random_calls_are_read_back(format, parser, tokenizer):
    demands = samples.DEMANDING["properties"] | ({"either": {}} if format in COERCED else {})
    schemas = samples.SCHEMAS | {"demand": samples.object_of(**demands)}
    tools = [samples.tool(name, schema) for name, schema in schemas.items()]
    request, called = ChatCompletionRequest(messages=[], model="m", tools=tools), set()
    grammar = Grammar.tools(tools, format=format, choice="required")
    parse = Guide(grammar, samples.vocabulary()).parse
    walks = samples.walks(grammar, WALKS)
    texts = [text for text in walks if not has_quoted_marker(parse(text), format)]
    assert len(texts) > WALKS / 2
    if format == "llama":  # Its parser reads only the calls that a semicolon parts.
        texts = [text.replace("}\n{", "};{") for text in texts]
    for text in texts:
        reader = ToolParserManager.get_tool_parser(parser)(tokenizer, request.tools)
        # The server skips this special token as it decodes.
        calls = reader.extract_tool_calls(text.removeprefix("<|python_tag|>"), request).tool_calls
        assert calls, text
        for call in calls:
            schema = schemas[call.function.name] | {"additionalProperties": False}
            arguments = json.loads(call.function.arguments)
            assert jsonschema.Draft202012Validator(schema).is_valid(arguments), (text, arguments)
            called.add(call.function.name)
    assert called == schemas.keys()


def test_each_parser_that_serve_may_choose_exists():
    assert set(tool_parsers._PARSERS.values()) <= set(ToolParserManager.list_registered())


@pytest.mark.skipif(not TEMPLATES, reason="needs chat_templates/ in FASTGUIDE_DATA")
def test_the_parser_that_serve_chooses_reads_the_templates_own_call():
    tokenizer, examples = AutoTokenizer.from_pretrained(MODEL), {}
    for path in TEMPLATES:
        tokenizer.chat_template = path.read_text()
        if (call := sample_call(tokenizer, "save")) and (
            parser := tool_parsers.tool_parser_for(tokenizer)
        ):
            examples[call] = parser
    markers = {*re.findall(MARKER, "".join(examples)), *samples.SPECIALS}
    # By this one, Mistral's parser tells its newer format from the older.
    tokenizer.add_tokens(sorted(markers - {"[ARGS]"}))
    tools = [samples.tool("save", samples.object_of(zqa={"type": "string"}))]
    request = ChatCompletionRequest(messages=[], model="m", tools=tools)
    for call, parser in sorted(examples.items(), key=lambda each: "[ARGS]" in each[0]):
        tokenizer.add_tokens(re.findall(MARKER, call))
        # These two parsers need the vocabularies of their own models.
        if parser != "openai" and "[CALL_ID]" not in call:
            reader = ToolParserManager.get_tool_parser(parser)(tokenizer, request.tools)
            (read,) = reader.extract_tool_calls(re.sub(STOP, "", call), request).tool_calls
            assert read.function.name == "save", (parser, call)
            assert json.loads(read.function.arguments) == {"zqa": "zyvalue"}, (parser, call)
    assert len(set(examples.values())) >= 20


@pytest.mark.parametrize("model", sorted(structural_tag_registry._VLLM_STRUCTURAL_TAG_REGISTRY))
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_the_tags_that_vllm_builds_itself_compile(model, choice):
    strict = [each | {"function": each["function"] | {"strict": True}} for each in TOOLS[:2]]
    request = ChatCompletionRequest(messages=[], model="m", tools=[*strict, TOOLS[2]])
    tag = structural_tag_registry.get_model_structural_tag(model, request.tools, choice, True)
    assert len(set(samples.walks(Grammar.structural_tag(tag), 3))) > 1
