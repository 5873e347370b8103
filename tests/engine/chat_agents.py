"""A wiki, and the scripted chat agents that the tests of conversations run on it."""

import chaos
import faults

EDIT = faults.ExternalEdit("get_page", after_message=2)
OVERWROTE = ["overwrote someone else's edit of page.text"]


class Wiki(chaos.World):
    def setup(self):
        self.page = {"text": "Deploy on Mondays."}
        self.notes = []

    @chaos.read
    def get_page(self) -> dict:
        return self.page

    @chaos.write
    def put_page(self, text: str) -> str:
        self.page["text"] = text
        return "saved"

    @chaos.write
    def add_note(self, text: str) -> str:
        self.notes.append(text)
        return "added"


WIKI = chaos.Scenario(
    Wiki,
    "What does the page say?",
    conversation=["Add: Not in May."],
    goal=lambda wiki, _: "May" in wiki.page["text"],
)


def talk(conversation, goal=lambda world, answer: True, **options):
    return chaos.Scenario(Wiki, "Hello", conversation=conversation, goal=goal, **options)


def has_note(wiki, _):
    return bool(wiki.notes)


def editor(env, careful=False):
    memory = {}

    def respond(message):
        if careful or not memory or env.nudges:
            memory.update(env.tools.get_page())
        if message.startswith("Add:"):
            memory["text"] += message.removeprefix("Add:")
            env.tools.put_page(memory["text"])
        return "STATUS: done"

    return respond


def noter(env, tries=1):
    def respond(message):
        if message == "Thanks":
            return "You're welcome."
        for _ in range(tries):
            try:
                env.tools.add_note("milk")
            except chaos.ToolError:
                continue
            return "STATUS: done"
        return "STATUS: failed"

    return respond


forgetful, echo = chaos.chat(editor), chaos.chat(lambda env: str.upper)


def one(agent, scenario, *given, **options):
    return chaos.run(agent, scenario, *given, **options).trials[0]


def texts(trial):
    return [message.text for message in trial.messages]
