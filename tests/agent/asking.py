"""Asks a Model for one reply, and keeps what its listener hears."""

from ralx.agent.conversation import Prompt, Request, Tool
from ralx.agent.providers.retrying import PAUSES, RemoteModel
from ralx_workers.cancellation import Cancellation

RAL = Tool("ral", "Run code.", {"type": "object", "properties": {"cmd": {"type": "string"}}}, None)


class Heard:
    def __init__(self):
        self.tokens, self.retries = [], []

    def token(self, text):
        self.tokens.append(text)

    def retrying(self, why, seconds):
        self.tokens.clear()
        self.retries.append((why, seconds))


def hasty(server):
    """A model that retries as often as the real one, without pausing."""
    return RemoteModel(server.endpoint, [0] * len(PAUSES))


def ask(model, *messages, system="Be brief.", tools=(RAL,), heard=None, scope=None, **options):
    request = Request(system, tools, messages or [Prompt("go")], **options)
    return model.reply(request, heard or Heard(), scope or Cancellation())
