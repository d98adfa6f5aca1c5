"""Tool lists with a file reader among distractors, and dialogues that read a file for its code word."""

import json
from dataclasses import dataclass

from writer import Json, Writer, exchange, reply

READER_NAMES = (
    "read_file|read_file|read|Read|{read|open|view|get|load|show|cat|fetch}{_file|File|_text_file|_file_contents}"
    "|ReadFile|file_read|cat|view|{fs|files|$x}{_|.|__}{read|read_file}|mcp__$x__read_file"
)
READER_DESCRIPTIONS = (
    "{Read|Reads|Read|Open and read|Return|Returns|Get|Show|View|Load} {a file|a text file|the file"
    "|a local file|one file"
    "|the {contents|content|text} of {a|the} {|text }file|file contents}"
    "{||| from disk| from the local filesystem| at the given path| by name| in the workspace}"
    "{.|.|| and return its {contents|text}.}"
)
PATH_NAMES = "path|path|path|file_path|file_path|filePath|filename|file_name|file|filepath|target_file|name|$x_path"
PATH_DESCRIPTIONS = (
    "{The path|Path|The absolute path|The name|Name|Relative path} {of|to} the file{| to read}{|.}|File path"
)
OTHER_TOOLS = [
    ("write_file|write|Write|create_file|writeFile", "{Write|Create|Writes} {a file|text to a file}.", "$p content"),
    ("edit_file|edit|Edit|replace", "{Edit|Replace text in|Change} a file.", "$p old_string new_string"),
    ("delete_file|remove_file|rm", "{Delete|Remove} a file.", "$p"),
    ("list_files|ls|list_dir|LS|list_directory", "List {the files in |}a {directory|folder}.", "$p"),
    ("bash|Bash|shell|run_command|exec", "{Run|Execute} a {shell|bash} command{| and return its output}.", "command"),
    ("grep|Grep|search_files|glob|Glob|find", "{Search|Find} files {for|by} a pattern.", "pattern $p"),
    ("get_weather|weather|get_current_weather", "Get the {|current }weather {in|for} a city.", "city unit"),
    ("web_search|search|WebSearch", "Search the web.", "query"),
    ("fetch|WebFetch|get_url|read_url", "{Fetch|Download|Read} a web page.", "url"),
    ("calculator|calculate|add", "{Evaluate an expression|Do arithmetic}.", "expression"),
    ("get_time|now|clock", "{Get|Return} the current time.", ""),
    ("send_email|send_message", "Send a message.", "to subject body"),
]
READ = "{Read|Read|Read|Open|Please read|Can you read|Could you open|Look at|Check|Look in|Show me|Cat|View}"
FILE = "{|||the file |file |the contents of }"
CODE = "{code word|code word|code word|codeword|secret word|secret code word|secret|password|code|magic word}"
REQUESTS = (
    READ + " " + FILE + "$x{.| for me.| please.}"
    "|" + READ + " " + FILE + "$x{ and|, then| and then|. Then} {tell me|report|give me|say|reply with|find|return} "
    "{the " + CODE + "{|| in it| it contains| inside| you find}|what the " + CODE + " is|what it says}."
    "|" + READ + " " + FILE + "$x. {What is|What's} the " + CODE + "{| in it}?"
    "|{What is|What's|Find|Tell me|Get|I need} the " + CODE + " {in|from|inside|stored in} " + FILE + "$x?"
    "|{Use|Using|Call} {the $t tool|your tools|the tool|$t|a tool}{ to|,} {read|open} " + FILE + "$x"
    "{| and {tell me|report} the " + CODE + "{| in it}}."
    "|{What is in|What's in|What does it say in} " + FILE + "$x?"
    "|{There is a|I put a|You will find a} " + CODE + " in $x. {Read it|What is it|Read the file and tell me}."
)
CODE_LINES = (
    "{The|The|the|Your|Today's|Our} " + CODE + " is{||:} {$x|$x|$x|$x|\"$x\"|'$x'|**$x**}{.|.||!}"
    "|{The|the} code word is $x{.|}"
    "|{code word|Code word|CODE WORD|codeword|code_word|CODEWORD|secret|Secret word|password|code}{: |: |=| = }$x"
)


@dataclass(frozen=True)
class Toolbox:
    tools: list[Json]
    reader: str | None
    path_parameter: str


def declare(writer: Writer, name: str, description: str, properties: Json, required: list[str]) -> Json:
    schema: Json = {"type": "object", "properties": properties}
    if writer.chance(0.9):
        schema["required"] = required
    if writer.chance(0.2):
        schema["additionalProperties"] = False
    if writer.chance(0.08):
        schema["$schema"] = "http://json-schema.org/draft-07/schema#"
    if writer.chance(0.15):
        schema = dict(writer.sample(list(schema.items()), len(schema)))
    if writer.chance(0.15):
        description += " " + writer.prose(writer.randint(1, 3))
    function: Json = {"name": name, "description": description, "parameters": schema}
    if writer.chance(0.05):
        function["description"] = ""
    elif writer.chance(0.05):
        del function["description"]
    if writer.chance(0.1):
        function["strict"] = writer.chance(0.5)
    return function


def parameter(writer: Writer, kind: str, description: str) -> Json:
    fields = [("type", kind)]
    if writer.chance(0.5):
        fields.append(("description" if writer.chance(0.9) else "title", description))
    return dict(reversed(fields) if writer.chance(0.2) else fields)


def distractor(writer: Writer, known: tuple[str, str, str]) -> Json:
    name, description = writer.phrase(known[0]), writer.phrase(known[1])
    keys = writer.phrase(known[2], p=writer.phrase("path|file_path|filename")).split()
    if writer.chance(0.25):
        name, description = f"{writer.word()}_{writer.word()}", writer.definition().capitalize()
        keys = [writer.word() for _ in range(writer.randrange(3))]
    return declare(
        writer, name, description, {key: parameter(writer, "string", f"The {key}") for key in keys}, keys[:2]
    )


def toolbox(writer: Writer, with_reader: bool) -> Toolbox:
    count = writer.choices((0, 1, 2, 3, 5, 8), (35, 27, 18, 12, 6, 2))[0]
    functions = [distractor(writer, known) for known in writer.sample(OTHER_TOOLS, max(count, not with_reader))]
    reader = writer.phrase(READER_NAMES, x=writer.word()) if with_reader else None
    path_parameter = writer.phrase(PATH_NAMES, x=writer.word())
    if reader:
        properties = [(path_parameter, parameter(writer, "string", writer.phrase(PATH_DESCRIPTIONS)))]
        if writer.chance(0.25):
            for key in writer.sample(("offset", "limit", "start_line", "max_bytes"), writer.randint(1, 2)):
                properties.append((key, parameter(writer, writer.choice(("integer", "number")), writer.definition())))
            if writer.chance(0.25):
                writer.shuffle(properties)
        function = declare(writer, reader, writer.phrase(READER_DESCRIPTIONS), dict(properties), [path_parameter])
        functions.insert(writer.randint(0, len(functions)), function)
    tools = functions if writer.chance(0.06) else [{"type": "function", "function": each} for each in functions]
    if writer.chance(0.1):  # Some clients sort the keys.
        tools = json.loads(json.dumps(tools, sort_keys=True))
    return Toolbox(tools, reader, path_parameter)


def file_text(writer: Writer, line: str) -> str:
    lines = [line]
    if writer.chance(0.4):
        for _ in range(writer.randint(1, 4)):
            filler = writer.phrase("$s|$s|# $x|$x: $y|This is a {test|probe} file.", s=writer.sentence(),
                                   x=writer.word(), y=writer.code_word())  # fmt: skip
            lines.insert(writer.randint(0, len(lines)), filler)
    if writer.chance(0.15):  # Agents number the lines.
        style = writer.choice(("{}\t{}", "{:6}\t{}", "{:6}→{}", "{}: {}", "{:05}| {}"))
        lines = [style.format(number, text) for number, text in enumerate(lines, 1)]
    text = writer.choice(("\n", "\n", "\n", " ")).join(lines)
    if writer.chance(0.06):
        return json.dumps({writer.choice(("content", "text", "output", "result")): text})
    return f"<file>\n{text}\n</file>" if writer.chance(0.04) else text


def call_thought(reader: str, path: str) -> str:
    return f"I need to read {path}. I will call {reader}."


def read_file(writer: Writer, box: Toolbox | None, notes: dict[str, str]) -> list[Json]:
    """A code word that is found becomes the note `word`, so that the user can ask for it again."""
    path = writer.path()
    quote = writer.choices(("", "`", '"', "'"), (17, 1, 1, 1))[0]
    request = writer.typed(REQUESTS, x=quote + path + quote, t=box.reader if box and box.reader else "read")
    if not box or not box.reader:
        return exchange(request, "The user wants a file, but I have no tool for that.", "I have no tool to read files.")
    call = reply(call_thought(box.reader, path), "")
    call["tool_calls"] = [
        {"type": "function", "function": {"name": box.reader, "arguments": {box.path_parameter: path}}}
    ]
    if writer.chance(0.04):
        errors = (
            "{Error: |error: |}{File not found|No such file or directory|File does not exist|Permission denied}{.|: $x}"
        )
        result, answer = writer.phrase(errors, x=path), reply("The tool gave an error.", "I could not read the file.")
    elif writer.chance(0.04):
        result = writer.prose(writer.randint(1, 3))
        answer = reply("I see no code word in the file.", "I read the file, but found no code word in it.")
    else:
        word = notes["word"] = writer.code_word()
        result = word if writer.chance(0.08) else file_text(writer, writer.phrase(CODE_LINES, x=word))
        answer = reply(f"The file gives the code word {word}.", f"The code word is {word}.")
    return [{"role": "user", "content": request}, call, {"role": "tool", "content": result}, answer]
