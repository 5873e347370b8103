"""Each program's package, and the flags and variables that make it run unattended and offline."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from chaos.core import validation
from chaos.engine.command import Command
from chaos.engine.preset import Preset
from chaos.presets.endings import aider_ending, mini_ending

_PYTHON = ("{program}/bin/python", "-I", "-m")
_IN_STATE_FOLDER = ("sh", "-c", 'mkdir -p "$0" && exec "$@"', "{state}")
_LITELLM_OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
_LITELLM_MODEL = "gpt-4o"
_CODEX_SETTINGS = (
    'model_provider="proxy"',
    'model_providers.proxy={name="OpenAI",base_url="{model_url}/v1",env_key="OPENAI_API_KEY"}',
    "check_for_update_on_startup=false",
    "analytics.enabled=false",
    "feedback.enabled=false",
    'otel.metrics_exporter="none"',
    "features.plugins=false",
    "features.enable_request_compression=false",
)


def claude_code(
    model: str | None = None,
    *,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    version: str = "0.2.205",
) -> Command:
    """Claude Code, as `claude --print`.

    Args:
        model: The model that it asks for, in place of its own default.
        args: More arguments for it.
        env: More variables for it.
        version: The release of Anthropic's claude-agent-sdk to take it from.
    """
    argv = ["{program}/claude_agent_sdk/_bundled/claude", "--print"]
    argv += ["--dangerously-skip-permissions", "--no-session-persistence"]
    argv += [*_model_option(model), *_checked(args), "--", "{task}"]
    variables = {
        "CLAUDE_CONFIG_DIR": "{state}",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_AUTOUPDATER": "1",
    }
    source = _source(claude_code, model, args, version)
    return _preset(source, "claude-agent-sdk", version, argv, variables, env)


def codex(
    model: str | None = None,
    *,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    version: str = "0.173.0",
) -> Command:
    """Codex, as `codex exec`.

    Args:
        model: The model that it asks for, in place of its own default.
        args: More arguments for it.
        env: More variables for it.
        version: The release of OpenAI's openai-codex-cli-bin to take it from.
    """
    argv = ["{program}/codex_cli_bin/bin/codex", "exec", "--ephemeral", "--skip-git-repo-check"]
    argv += ["--dangerously-bypass-approvals-and-sandbox", "--color=never"]
    argv += [word for setting in _CODEX_SETTINGS for word in ("-c", setting)]
    argv += [*_model_option(model), *_checked(args), "--", "{task}"]
    source = _source(codex, model, args, version)
    return _preset(source, "openai-codex-cli-bin", version, argv, {"CODEX_HOME": "{state}"}, env)


def aider(
    model: str | None = None,
    *,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    version: str = "0.86.2",
) -> Command:
    """aider, as `aider --message`. It runs the repo's tests after each edit, and commits nothing.

    Args:
        model: The model that it asks for, by LiteLLM's name for it. By default gpt-4o.
        args: More arguments for it, such as the files to start with.
        env: More variables for it.
        version: The release of aider-chat.
    """
    argv = [*_PYTHON, "aider", "--message={task}", "--yes-always", "--no-pretty"]
    argv += ["--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-detect-urls"]
    argv += ["--no-show-model-warnings", "--no-fancy-input", "--no-gitignore", "--no-auto-commits"]
    argv += ["--chat-history-file={state}/chat.md", "--input-history-file={state}/input"]
    argv += ["--auto-test", "--test-cmd={test_command}"]
    argv += [*_model_option(model or _LITELLM_MODEL), *_checked(args)]
    return _preset(
        _source(aider, model, args, version),
        *("aider-chat", version, argv, _LITELLM_OFFLINE, env),
        has_shell=False,
        # With a cache that is not empty, it takes LiteLLM's own prices and downloads none.
        files={".aider/caches/model_prices_and_context_window.json": '{"": {}}'},
        read_ending=aider_ending,
    )


def mini_swe_agent(
    model: str | None = None,
    *,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    version: str = "2.4.6",
) -> Command:
    """mini-swe-agent, as `mini --yolo`.

    Args:
        model: The model that it asks for, by LiteLLM's name for it. By default gpt-4o.
        args: More arguments for it.
        env: More variables for it.
        version: The release of mini-swe-agent.
    """
    argv = [*_PYTHON, "minisweagent.run.mini", "--task={task}", "--yolo", "--exit-immediately"]
    argv += [*_model_option(model or _LITELLM_MODEL), *_checked(args)]
    variables = _LITELLM_OFFLINE | {
        "MSWEA_GLOBAL_CONFIG_DIR": "{state}",
        "MSWEA_CONFIGURED": "true",
        "MSWEA_SILENT_STARTUP": "1",
        "MSWEA_COST_TRACKING": "ignore_errors",
    }
    source = _source(mini_swe_agent, model, args, version)
    return _preset(source, "mini-swe-agent", version, argv, variables, env, read_ending=mini_ending)


def _preset(
    source: str,
    package: str,
    version: str,
    argv: Sequence[str],
    variables: Mapping[str, str],
    env: Mapping[str, str] | None,
    **details: Any,
) -> Command:
    from chaos.repo.program_install import ProgramPackage

    if not (isinstance(version, str) and re.fullmatch(r"\d+(\.\d+)*[\w.]*", version)):
        raise ValueError(f'version must be a release of {package}, such as "1.2.3": {version!r}.')
    validation.texts("The values in env", (env or {}).values())
    return Preset(
        (*_IN_STATE_FOLDER, *argv),
        {**variables, **(env or {})},
        on_host=False,
        name=source.removeprefix("chaos.presets.").partition("(")[0].replace("_", "-"),
        source=source,
        has_own_env=bool(env),
        package=ProgramPackage(f"{package}=={version}", native=argv[0] != _PYTHON[0]),
        **details,
    )


def _source(function: Any, model: str | None, args: Sequence[str], version: str) -> str:
    given = [repr(model)] * bool(model) + [f"args={list(args)!r}"] * bool(args)
    given += [f"version={version!r}"] * (version != function.__kwdefaults__["version"])
    return f"chaos.presets.{function.__name__}({', '.join(given)})"


def _model_option(model: str | None) -> list[str]:
    if model is not None and (not isinstance(model, str) or "://" in model):
        raise TypeError(
            f"A preset's model is a name, not {model!r:.80}. A provider's URL or a scripted model "
            "goes in chaos.run's model=."
        )
    return [f"--model={model}"] if model else []


def _checked(args: Sequence[str]) -> Sequence[str]:
    return validation.texts("args", args)
