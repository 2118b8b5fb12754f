import pytest

from orchestrator import config
from orchestrator.credentials import Credentials
from orchestrator.domain.problem import ConfigError
from orchestrator.home import Home
from orchestrator.llm.endpoint import resolve

OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
MAIN = "model: {provider: custom, default: big, base_url: 'http://main.test/v1', api_key: main-key}\n"


@pytest.fixture
def choose(home):
    def chosen(yaml="", override=None, dotenv="", **environ):
        home.mkdir(exist_ok=True)
        (home / "config.yaml").write_text(yaml)
        (home / ".env").write_text(dotenv)
        place = Home(home, environ)
        return resolve(config.load(place), Credentials.load(place), "kanban_decomposer", override)

    return chosen


def slot(fields):
    return f"auxiliary: {{kanban_decomposer: {{{fields}}}}}\n"


def access(endpoint):
    return endpoint.label, endpoint.base_url, endpoint.key.value


def test_order_of_precedence(choose):
    keys = {"OPENAI_API_KEY": "o", "DEEPSEEK_API_KEY": "d"}
    both = MAIN + slot("provider: deepseek, model: small")
    assert access(choose(both, "openai:gpt-x", **keys)) == ("openai:gpt-x", OPENAI, "o")
    assert access(choose(both, **keys)) == ("deepseek:small", "https://api.deepseek.com/v1", "d")
    assert access(choose(MAIN, **keys)) == ("custom:big", "http://main.test/v1", "main-key")
    assert access(choose(**keys)) == ("openai:gpt-6.1-terra", OPENAI, "o")
    embedded = choose(HF_TOKEN="for-downloads")
    assert (embedded.label, embedded.timeout) == ("local:HuggingFaceTB/SmolLM2-1.7B-Instruct", 900)


def test_hermess_blank_slot_means_the_main_model(choose):
    endpoint = choose(MAIN + slot("provider: auto, model: '', base_url: '', api_key: '', timeout: 45, extra_body: {}"))
    assert (*access(endpoint), endpoint.timeout) == ("custom:big", "http://main.test/v1", "main-key", 45)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("model: small", ("custom:small", "http://main.test/v1", "main-key")),
        ("base_url: 'http://main.test/v1/'", ("custom:big", "http://main.test/v1", "main-key")),
        ("provider: custom, base_url: 'http://other.test/v1'", ("custom:big", "http://other.test/v1", "")),
        ("base_url: 'http://main.test:81/v1', model: m", ("custom:m", "http://main.test:81/v1", "")),
        ("provider: openai, model: m, base_url: 'http://other.test'", ("openai:m", "http://other.test", "")),
        ("provider: openai-api, model: m", ("openai:m", OPENAI, "env-key")),
        ("base_url: 'http://other.test', key_env: OPENAI_API_KEY", ("custom:big", "http://other.test", "env-key")),
        ("base_url: 'http://other.test', api_key: '${OPENAI_API_KEY}'", ("custom:big", "http://other.test", "env-key")),
        ("provider: ollama, model: 'qwen3:8b'", ("ollama:qwen3:8b", "http://127.0.0.1:11434/v1", "")),
        ("provider: local, model: org/name", ("local:org/name", "", "")),
    ],
)
def test_a_key_goes_only_where_it_was_set_for(choose, fields, expected):
    assert access(choose(MAIN + slot(fields), OPENAI_API_KEY="env-key")) == expected


def test_model_flag_reuses_only_its_own_providers_access(choose):
    assert access(choose(MAIN, "custom:other")) == ("custom:other", "http://main.test/v1", "main-key")
    assert choose(MAIN, "ollama:qwen3:8b").key.value == ""
    with pytest.raises(ConfigError, match="ANTHROPIC_API_KEY"):
        choose(MAIN, "anthropic:claude-x")


def test_an_address_variable_stays_with_the_key_beside_it(choose):
    proxy = {"OPENAI_API_KEY": "proxy-key", "OPENAI_BASE_URL": "http://proxy.test/v1"}
    assert access(choose(**proxy))[1:] == ("http://proxy.test/v1", "proxy-key")
    assert access(choose(dotenv="export OPENAI_API_KEY='file-key'\n", **proxy))[1:] == (OPENAI, "file-key")
    assert access(choose(dotenv="OPENAI_BASE_URL=http://p.test\n", OPENAI_API_KEY="k"))[1:] == ("http://p.test", "k")


@pytest.mark.parametrize("yaml", ["model: anthropic:claude-x", "model: claude-x", "model: {default: claude-x}"])
def test_a_model_named_without_a_provider_section(choose, yaml):
    endpoint = choose(yaml, OPENROUTER_API_KEY="r", ANTHROPIC_API_KEY="a")
    assert access(endpoint) == ("anthropic:claude-x", ANTHROPIC, "a")


def test_the_active_profiles_config_comes_first(choose, home):
    (home / "profiles/lead").mkdir(parents=True)
    (home / "profiles/lead/config.yaml").write_text("model: {base_url: 'http://lead.test', default: m}")
    (home / "active_profile").write_text("lead\n")
    assert access(choose(MAIN)) == ("custom:m", "http://lead.test", "")


@pytest.mark.parametrize(
    ("yaml", "words"),
    [
        ("model: {provider: nous, default: m, base_url: 'https://nous.test'}", "Only Hermes can sign in"),
        ("model: {provider: wat, default: m}", "'wat' is unknown"),
        ("model: {provider: custom, default: m}", "needs a base_url"),
        ("model: {base_url: 'localhost:8000', default: m}", "needs a base_url"),
        ("model: {provider: ollama}", "No model is named"),
        ("model: gpt-x", "no provider"),
        ("model: {api_key: whose}", "not whose it is"),
        ("model: {provider: openai, key_env: MISSING}", "MISSING"),
        ("model: {provider: openai, api_key: 'sk-…'}", "Paste it again"),
    ],
)
def test_a_half_made_choice_is_an_error_and_never_another_model(choose, yaml, words):
    with pytest.raises(ConfigError, match=words):
        choose(yaml)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("gpu", "http://gpu:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":8000", "http://127.0.0.1:8000/v1"),
        ("::1", "http://[::1]:11434/v1"),
        ("[::]:9", "http://[::1]:9/v1"),
        ("https://gpu.test/ollama/", "https://gpu.test/ollama/v1"),
    ],
)
def test_ollamas_host_variable(choose, host, url):
    assert choose("model: ollama:m", OLLAMA_HOST=host).base_url == url


SERVERS = """
custom_providers:
  - {name: My GPU, base_url: 'http://gpu.test/v1', api_key: gpu-key, model: listed}
  - junk
providers:
  work: {api: 'https://work.test', key_env: WORK_KEY, default_model: usual, transport: anthropic_messages}
"""
AZURE = "https://corp.services.ai.azure.com"
HERMESS_KEYS = {
    "ANTHROPIC_API_KEY": "a",
    "OPENAI_API_KEY": "o",
    "WORK_KEY": "w",
    "AZURE_FOUNDRY_API_KEY": "z",
    "MINIMAX_CN_API_KEY": "x",
    "KIMI_API_KEY": "sk-kimi-1",
}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("provider: anthropic, default: anthropic/claude-sonnet-4.6", f"anthropic:claude-sonnet-4-6 {ANTHROPIC} a"),
        ("provider: claude, default: claude-sonnet-4.6", f"anthropic:claude-sonnet-4-6 {ANTHROPIC} a"),
        ("default: openai/gpt-5.4", f"openai:gpt-5.4 {OPENAI} o"),
        ("provider: 'custom:my-gpu', default: m", "custom:m http://gpu.test/v1 gpu-key"),
        ("provider: 'custom:my-gpu', default: m, base_url: 'http://other.test'", "custom:m http://other.test "),
        ("provider: work", "custom:usual https://work.test w"),
        (f"provider: azure-foundry, default: m, base_url: '{AZURE}/openai/v1'", f"azure-foundry:m {AZURE}/openai/v1 z"),
        (
            f"provider: azure-foundry, default: m, base_url: '{AZURE}/anthropic/v1'",
            f"azure-foundry:m {AZURE}/anthropic z",
        ),
        ("provider: minimax-cn, default: m", "minimax-cn:m https://api.minimaxi.com/anthropic x"),
        ("provider: kimi-coding, default: m", "kimi-coding:m https://api.kimi.com/coding sk-kimi-1"),
    ],
)
def test_hermess_spellings(choose, fields, expected):
    endpoint = choose(f"model: {{{fields}}}{SERVERS}", **HERMESS_KEYS)
    assert " ".join(access(endpoint)) == expected
    assert (endpoint.api == "anthropic") == any(word in expected for word in ("anthropic", "work", "kimi"))


def test_hermess_oauth_token_is_not_sent_as_a_key(choose):
    assert choose(ANTHROPIC_TOKEN="sk-ant-oat01-login").api == "embedded"
    with pytest.raises(ConfigError, match="triago attach"):
        choose("model: anthropic:claude-x", ANTHROPIC_TOKEN="sk-ant-oat01-login")
    assert choose(ANTHROPIC_TOKEN="sk-ant-api03-key").key.value == "sk-ant-api03-key"


def test_claude_codes_token_displaces_no_other_key(choose):
    assert choose(ANTHROPIC_AUTH_TOKEN="t", DEEPSEEK_API_KEY="d").provider == "deepseek"
