"""A synthetic agent at work, whose history is fitted after each step."""

from itertools import count

from support import native, replies, validity
from support.harness import text_of
from support.histories import prose, results, user
from support.replies import Call, Reply

_BEDROCK_TOOLS = {"toolConfig": {"tools": [{"toolSpec": {"name": "read", "inputSchema": {"json": {}}}}]}}
"""It takes no calls without them. They are not fitted, so that every format has the same room."""


class Agent:
    def __init__(self, planner, format="chat", task="Get the clinic's rota ready for March."):
        """Gemini's or Bedrock's history is kept as Anthropic's, and translated at each call."""
        self.planner, self.format = planner, "anthropic" if format in native.FORMATS else format
        self._wire_format, self._translator = format, native.Translator(format)
        self.history = [user(task)]
        self.cuts = []
        self.fit = None
        self.beside_results = None
        """Makes the text that a harness adds after each result."""
        self._numbers = count(1)

    @property
    def sent(self):
        return text_of(self.messages)

    @property
    def messages(self):
        return self._translator.read_messages(self.fit.messages)

    def sent_as(self, role):
        return text_of([message for message in self.messages if message.get("role") == role])

    def hears(self, content):
        self.history.append(user(content))
        self._fit()

    def replies(self, text):
        self.history += replies.turn(self.format, Reply(text), next(self._numbers))

    def calls(self, tool, arguments, result):
        number = next(self._numbers)
        self.history += replies.turn(self.format, Reply(calls=[Call(tool, arguments, f"call_{number}")]), number)
        self.history += results(self.format, [(f"call_{number}", result)])
        if self.beside_results:
            self.history.append(user(self.beside_results(number)))
        self._fit()

    def reads(self, pages=1):
        """Each page names the next, so the agent draws on them and their lines compete for the digest."""
        for _ in range(pages):
            number = next(self._numbers)
            self.calls("read", {"path": f"src/order_{number % 40}.py", "page": number}, prose(f"tool{number}", 14))

    def after_each_cut(self, cuts=3):
        for _ in range(cuts):
            before = len(self.cuts)
            while len(self.cuts) == before:
                self.reads()
            request = (_BEDROCK_TOOLS if self.fit.format == "bedrock" else {}) | self.fit.request
            assert validity.problems(self.fit.format, request, self.fit.receipt.model) == []
            yield self.sent

    def _fit(self):
        history = self._translator.messages(self.history)
        self.fit = self.planner.fit(history, task_id="task", format=self._wire_format)
        self.cuts += [self.fit.cut] if self.fit.cut else []
