"""Whole dialogues: a system prompt, tools, some history, and a last exchange that exercises one skill."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

import skill_chat
import skill_choice
import skill_tools
from hints import without_marks
from writer import Json, Writer

MODEL_FOLDER = Path(__file__).resolve().parents[2] / "models" / "demo"
SKILL_SHARES = {
    "small talk": 5,
    "fact": 4,
    "unknown": 4,
    "repeat": 4,
    "memory": 10,
    "read file": 13,
    "no reader": 1,
    "choice": 24,
    "judge": 35,
}
SINGLE_EXCHANGES = {
    "small talk": skill_chat.small_talk,
    "fact": skill_chat.fact,
    "unknown": skill_chat.unknown,
    "repeat": skill_chat.repeat,
    "choice": skill_choice.choose,
}
SYSTEM_PROMPTS = (
    "{You are|You're|Act as} {a helpful|a friendly|a concise|an expert|a careful|a|an AI} {|coding |AI }"
    "{assistant|assistant|agent|model}.{|| Be {brief|concise|polite}.| Answer {briefly|in English}."
    "| Use {the|your} tools when {needed|you need them}.| Help the user with their {files|tasks|questions}.}"
    "|Be {brief|helpful|concise}.|You are $x, an assistant.|{Working directory|cwd}: /home/$x"
)


@dataclass(frozen=True)
class Dialogue:
    messages: list[Json]
    tools: list[Json] | None
    thinking: bool
    preserve_thinking: bool = False

    def marked(self) -> str:
        return render(self.messages, self.tools, preserve_thinking=self.preserve_thinking)

    def render(self) -> str:
        return without_marks(self.marked())

    def prompt(self, turn: int) -> str:
        """The text from which the model has to write message number `turn`."""
        settings = {"enable_thinking": self.thinking, "preserve_thinking": self.preserve_thinking}
        return without_marks(render(self.messages[:turn], self.tools, add_generation_prompt=True, **settings))


@cache
def template() -> str:
    return (MODEL_FOLDER / "chat_template.jinja").read_text("utf-8")


def render(messages: list[Json], tools: list[Json] | None, **settings: bool) -> str:
    arguments: Json = {"conversations": [messages], "tools": tools, "chat_template": template(), **settings}
    return str(render_jinja_template(**arguments)[0][0])


def system_prompt(writer: Writer) -> list[Json]:
    if writer.chance(0.6):
        return []
    text = writer.phrase(SYSTEM_PROMPTS, x=writer.name())
    if writer.chance(0.25):
        text += "\n\n" + writer.prose(writer.randint(1, 70 if writer.chance(0.15) else 6))
    return [{"role": "system", "content": text}]


def pick_note(writer: Writer) -> str:
    return "name" if writer.chance(0.3) else writer.choice(list(skill_chat.NOTES))


def history(writer: Writer, box: skill_tools.Toolbox | None, notes: dict[str, str], exchanges: int) -> list[Json]:
    messages: list[Json] = []
    for _ in range(exchanges):
        if writer.chance(0.25):
            messages += skill_chat.tell(writer, notes, pick_note(writer))
        elif notes and writer.chance(0.2):
            messages += skill_chat.recall(writer, notes, writer.choice(list(notes)))
        elif box and box.reader and writer.chance(0.25):
            messages += skill_tools.read_file(writer, box, notes)
        else:
            messages += writer.choices(list(SINGLE_EXCHANGES.values()), (8, 4, 3, 1, 1))[0](writer)
    return messages


def conversation(writer: Writer, skill: str, box: skill_tools.Toolbox | None) -> list[Json]:
    notes: dict[str, str] = {}
    messages = system_prompt(writer)
    messages += history(writer, box, notes, writer.choices((0, 1, 2, 3, 8), (62, 20, 11, 6, 1))[0])
    if skill in SINGLE_EXCHANGES:
        return messages + SINGLE_EXCHANGES[skill](writer)
    if skill != "memory":
        return messages + skill_tools.read_file(writer, box, notes)
    note = pick_note(writer)
    if writer.chance(0.9):
        messages += skill_chat.tell(writer, notes, note)
        if writer.chance(0.2):
            return messages
        messages += history(writer, box, notes, writer.choices((0, 1, 2, 4), (45, 30, 18, 7))[0])
    return messages + skill_chat.recall(writer, notes, note)


def dialogue(writer: Writer, skill: str, thinking: bool) -> Dialogue:
    box = None
    if skill == "read file" or (skill != "judge" and writer.chance(0.4 if skill == "no reader" else 0.08)):
        box = skill_tools.toolbox(
            writer, with_reader=skill == "read file" or skill != "no reader" and writer.chance(0.8)
        )
    messages = skill_choice.judge(writer) if skill == "judge" else conversation(writer, skill, box)
    preserve_thinking = writer.chance(0.15)
    last_query = max(turn for turn, message in enumerate(messages) if message["role"] == "user")
    for turn, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        # Some clients do not send thoughts back, and some send a history that another model wrote.
        if not thinking or (turn < len(messages) - 1 and writer.chance(0.2)):
            message["reasoning_content"] = ""
        if turn < last_query and message["content"] and not preserve_thinking and writer.chance(0.06):
            message["content"] = writer.phrase(
                "OK.|Got it.|Noted!|Hi!|Sure.|Hello!|Understood.|$s", s=writer.sentence()
            )
    return Dialogue(messages, box.tools if box else None, thinking, preserve_thinking)


def training_dialogue(writer: Writer) -> Dialogue:
    skill = writer.choices(list(SKILL_SHARES), list(SKILL_SHARES.values()))[0]
    return dialogue(writer, skill, thinking=writer.chance(0.15 if skill == "judge" else 0.5))
