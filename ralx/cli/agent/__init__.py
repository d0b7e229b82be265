"""`ralx agent`: its flags, and which mode they ask for."""

import click

from ralx.agent.compaction import SMALLEST_WINDOW, WINDOW
from ralx.agent.config import AgentConfig
from ralx.agent.conversation import ModelError
from ralx.agent.loop import MAX_STEPS
from ralx.agent.providers.endpoint import PROVIDERS, choose
from ralx.cli.agent.tty import disown_terminal
from ralx.cli.session_flags import SessionFlags, with_session_flags, with_session_name
from ralx.cli.shared_flags import DURATION
from ralx.runtime.environment import is_text
from ralx.ui.terminal import Terminal

_LONGEST_PROMPT = 16 * 2**20


@click.command()
@click.option(
    "-p", "--prompt", metavar="PROMPT", help="Run headless on PROMPT, or on standard input if it is -."
)
@click.option(
    "--output-format",
    type=click.Choice(["text", "json"]),
    help="With -p: the answer alone, or a JSON report.",
)
@click.option(
    "--provider",
    type=click.Choice(PROVIDERS),
    help="The server's protocol. openai is the Responses API at OpenAI itself and Chat Completions "
    "elsewhere; openai-responses is the Responses API anywhere.",
)
@click.option("--model", metavar="NAME", help="The model, as its provider names it. Default: $RALX_MODEL.")
@click.option("--base-url", metavar="URL", help="Another endpoint, such as http://localhost:11434/v1.")
@click.option(
    "--max-steps",
    type=click.IntRange(1),
    default=MAX_STEPS,
    metavar="N",
    help=f"How many model calls one prompt may cost (default {MAX_STEPS}).",
)
@click.option(
    "--context-window",
    type=click.IntRange(SMALLEST_WINDOW, 10**9),
    default=WINDOW,
    metavar="TOKENS",
    help=f"The model's context. The conversation is summarised before it fills (default {WINDOW}).",
)
@click.option(
    "--max-reply-tokens",
    type=click.IntRange(1),
    metavar="N",
    help="The limit on one reply, with its reasoning (default 32000 for anthropic, else the server's).",
)
@click.option("--timeout", type=DURATION, help="With -p: stop after 90s, 10m, 1h.")
@with_session_name
@with_session_flags
def agent(
    session_flags: SessionFlags,
    prompt: str | None,
    output_format: str | None,
    provider: str | None,
    model: str | None,
    base_url: str | None,
    max_steps: int,
    context_window: int,
    max_reply_tokens: int | None,
    timeout: float | None,
) -> int:
    """Let a model work in a ral session. It spawns long work, ends its turn, and is woken by the notice.

    Keys come from ANTHROPIC_API_KEY or OPENAI_API_KEY. Commands run under the workspace profile unless
    --capabilities says otherwise.

    With -p, the exit status is 0 once the model has answered and no work is left, 1 if the provider failed,
    2 for wrong usage, 3 at --max-steps, 4 for a full context, and 124 at --timeout.
    """
    if prompt is None and (output_format or timeout):
        raise click.UsageError("--output-format and --timeout need -p")
    try:
        config = AgentConfig(choose(provider, model, base_url, max_reply_tokens), max_steps, context_window)
        prompt = None if prompt is None else _prompt_text(prompt)
        flags = session_flags.confined_by_default()
    except ModelError as error:
        Terminal().warn(str(error))
        return 2
    disown_terminal(needs_foreground=prompt is None)
    if prompt is None:
        from ralx.cli.agent.interactive import Chat

        return Chat(flags).run(config)
    from ralx.cli.agent.headless import run_headless

    return run_headless(flags, config, prompt, as_json=output_format == "json", timeout=timeout)


def _prompt_text(given: str) -> str:
    if given == "-":
        try:
            with open(0, "rb", closefd=False) as stdin:
                data = stdin.read(_LONGEST_PROMPT + 1)
        except OSError as error:
            raise click.UsageError(f"cannot read the prompt: {error.strerror}") from None
        if len(data) > _LONGEST_PROMPT:
            raise click.UsageError("the prompt is over 16 MiB; put it in a file for the model to read")
        given = data.decode("utf-8-sig", errors="surrogateescape")
    if not is_text(given):
        raise click.UsageError("the prompt is not valid UTF-8")
    if not given.strip():
        raise click.UsageError("the prompt is empty")
    return given.replace("\r\n", "\n").strip()
