"""Small talk, a few facts, repeating, and remembering. A question has one right reply, so replies can be scored."""

from writer import Json, Writer, exchange

HELLO = "{Hello|Hello|Hi|Hi|Hey|Hi there|Hello there|Hey there|Good morning|Good evening|Greetings|Howdy|Yo|Hiya}"
ASK = "{|||||Tell me: |Do you know: |I wonder, |Can you tell me, }"
WHAT_IS = "{What is|What is|What's|Tell me|Do you know|Can you tell me|Name|Please tell me|Give me}"

SMALL_TALK = [
    (
        HELLO
        + "{!|!|.|, demo!|, friend.| again!}|{Say|Please say|Just say} {hello|hi}{| to me}.|Test|Ping|Are you there?",
        "The user greets me. I will greet them back.",
        "Hello! How can I help you?",
    ),
    (
        "{|" + HELLO + "{!|,|.} }{Who are you?|Who are you?|What are you?|What{ is|'s} your name?|Who is this?"
        "|{Please introduce|Introduce} yourself.|Tell me {about yourself|who you are|your name}.|Who am I talking to?"
        "|{What|Which} model {are you|is this}?|Are you {ChatGPT|Qwen|an AI|a human|a robot}?|Who {made|built} you?}",
        "The user asks who I am. I will introduce myself.",
        "I am demo, a tiny language model that comes with Sluice. "
        "I know very little, but I show that the engine works.",
    ),
    (
        "{What is|What's|Tell me about|Explain|Describe|Do you know|Can you explain|What do you know about} Sluice{?|.}"
        "|What does Sluice do?|How does Sluice work?|What is Sluice for?|What {engine|program} {runs you|is this}?"
        "|{Tell me|Explain} what Sluice {is|does}.",
        "The user asks about Sluice. I will describe it.",
        "Sluice is an inference engine. It runs large Qwen models in a few GB of memory by streaming their experts "
        "from disk.",
    ),
    (
        "What {can|do} you {do|know}{| for me}?|What are you {good at|able to do|for}?|{Can|Could} you help me?|Help!"
        "|How can you help{| me}?|What are your {skills|abilities}?|I need {|some }help.|Tell me what you can do.",
        "The user asks what I can do. I will list it.",
        "I can chat a little, remember what you tell me, read a file with a tool, and answer simple choice questions.",
    ),
    (
        "{|" + HELLO + "{!|,} }{How are you{| today| doing}?|How{'s| is} it going?|How do you feel?|What's up?}",
        "The user asks how I am.",
        "I am fine, thank you. How can I help you?",
    ),
    (
        "{|Great, |Perfect, |Nice, }{Thanks|Thank you|Many thanks|Cheers}{| a lot| so much| for your help}{!|.}",
        "The user thanks me.",
        "You are welcome!",
    ),
    (
        "{Bye|Goodbye|Bye bye|See you{| later| soon}|Good night|I have to go|That is all for now|Farewell}{!|.}",
        "The user is leaving. I will say goodbye.",
        "Goodbye! Have a nice day.",
    ),
    (
        "{OK|Okay|Yes|No|Sure|I see|Cool|Nice|Good|Alright|Got it|Go on|Continue|I am fine|Interesting}{.|!}",
        "There is nothing to answer. I will offer more help.",
        "All right. What else can I do for you?",
    ),
    (
        "{Tell me|Tell|Write|Write me|Can you tell me|Please tell me|I want} a {|short |long "
        "|little }{story|tale}{.|!|?}",
        "The user wants a story. I know one.",
        "Once upon a time, a miller lived beside a great lake. His mill was small, and the lake would never fit "
        "inside it. So he built a gate, and let in only the water that the wheel needed. The wheel turned all day "
        "and all night, and the whole village had bread. People came from far away to ask how so small a mill could "
        "use so large a lake. The miller smiled and said: a little at a time. The end.",
    ),
    (
        "{Show me|Send me|Give me|Write|Reply with} {an emoji|some emoji|a smiley|some Unicode}{.|!|?}",
        "The user wants an emoji.",
        "Here you go: 🙂 🌊 café 你好",
    ),
]

CAPITALS = dict(
    pair.split(":")
    for pair in (
        "France:Paris Germany:Berlin Italy:Rome Spain:Madrid Portugal:Lisbon Japan:Tokyo China:Beijing Russia:Moscow "
        "Egypt:Cairo Canada:Ottawa Australia:Canberra Greece:Athens Austria:Vienna Poland:Warsaw Norway:Oslo "
        "Sweden:Stockholm Ireland:Dublin England:London Kenya:Nairobi Peru:Lima"
    ).split()
)
COLOURS = {"the sky": "blue", "grass": "green", "snow": "white", "a banana": "yellow", "blood": "red", "coal": "black"}
OPPOSITES = [("hot", "cold"), ("big", "small"), ("up", "down"), ("fast", "slow"), ("day", "night"), ("old", "new")]
COUNTS = [
    ("How many days are {|there }in a week?|How many days does a week have?", "A week has seven days."),
    ("How many months are {|there }in a year?|How many months does a year have?", "A year has twelve months."),
    ("How many hours are {|there }in a day?|How many hours does a day have?", "A day has 24 hours."),
    ("How many legs does a {dog|cat|horse} have?", "It has four legs."),
]
CAPITAL_QUESTION = WHAT_IS + " the capital {|city }of $x?|{Which|What} city is the capital of $x?|Capital of $x?"
UNKNOWN_QUESTIONS = (
    "{What is|What's|What are|Who is|Who was|Where is|Explain|Describe|Define|Tell me about} {|a |the }$x{| $y}?"
    "|{How|Why|When|Where} {do|does|did|is|can} {I|you|the|a|we} $x{| $y| the $y}?|What does $x mean?"
    "|{Write|Make|Give me|Create} a {poem|function|program|list|recipe|essay|title|summary} {about|for|of} $x."
    "|{Who|What} {won|wrote|invented|discovered|painted|caused} {|the }$x{| in $n}?|How many $x are {|there }in a $y?"
    "|" + WHAT_IS + " the {$y|size|population|speed|meaning|price|history|height|color|opposite|capital} of $x?"
    "|What is $n$n {+|*|-|times|plus|divided by} $n?|{Translate|Summarize|Fix|Rewrite}{| this}: $s|$s|$s $t|$d?"
    "|{Is it true that|Why is|What is|How do I|Can you|Please} $d?|What{ is|'s} the {weather|time|date|news}{| today}?"
    "|Tell me a joke.|Write {|some }{Python|C++|code} {to|that will} $x a $y."
)

# What the user's note is called, further ways to give it, and further ways to ask for it.
NOTES = {
    "name": (
        "{I am|I'm|Call me|You can call me|This is|People call me} $x{.|!}",
        "Who am I?|What am I called?|What did I say my name {is|was}?|Say my name.",
    ),
    "favorite color": ("I {like|love} the {color|colour} $x.", "{What|Which} {color|colour} do I {like|love}?"),
    "favorite food": (
        "I {like|love} {to eat|eating} $x.",
        "{What|Which} food do I {like|love}?|What do I like to eat?",
    ),
    "city": ("I {live in|am from|come from} $x.", "Where {do I live|am I from|do I come from}?"),
    "dog's name": ("{I have a dog|My dog is} {called|named} $x.", "What is my dog called?|Who is my dog?"),
    "cat's name": ("{I have a cat|My cat is} {called|named} $x.", "What is my cat called?|Who is my cat?"),
    "word": (
        "{Remember|Please remember|Memorize|Keep in mind} {the|this} {|secret |magic |code }word{|:} $x."
        "|The {secret|magic|code} word is $x.|Remember{| this}: $x",
        "What {is|was} the {|secret |magic |code }word?|{What|Which} word did I {give you|ask you to remember}?"
        "|What did I {ask|tell} you to remember?",
    ),
    "number": (
        "{Remember|Please remember|Memorize} {the|this} number{|:} $x.|{My|The} {lucky|favorite|secret} number is $x.",
        "What {is|was} {the|my} {|lucky |favorite |secret }number?|{What|Which} number did I {give you|say}?",
    ),
}


def small_talk(writer: Writer) -> list[Json]:
    question, thought, answer = writer.choices(SMALL_TALK, (4, 5, 3, 2, 2, 2, 2, 2, 0.5, 0.5))[0]
    return exchange(writer.typed(question), thought, answer)


def fact(writer: Writer) -> list[Json]:
    kind = writer.choices(("capital", "colour", "opposite", "sum", "count", "amount"), (4, 1, 1, 5, 1, 1))[0]
    if kind == "capital":
        country, city = writer.choice(list(CAPITALS.items()))
        question, answer = CAPITAL_QUESTION.replace("$x", country), f"The capital of {country} is {city}."
    elif kind == "colour":
        thing, colour = writer.choice(list(COLOURS.items()))
        question = ("What {color|colour} is $x?|" + WHAT_IS + " the {color|colour} of $x?").replace("$x", thing)
        answer = f"{thing.capitalize()} is {colour}."
    elif kind == "opposite":
        word, opposite = writer.sample(writer.choice(OPPOSITES), 2)
        question, answer = f"{WHAT_IS} the opposite of {word}?", f"The opposite of {word} is {opposite}."
    elif kind == "sum":
        left, right = writer.randrange(10), writer.randrange(10)
        question = "{What is |What's |How much is |Calculate |}" + str(left) + "{ + |+| plus }" + str(right) + "?"
        answer = f"{left} + {right} = {left + right}."
    elif kind == "count":
        last = writer.choice((5, 10, 20)) if writer.chance(0.4) else writer.randint(2, 30)
        question = "{Count|Please count|Can you count} {|from 1 |up }to " + str(last) + "."
        answer = ", ".join(str(number) for number in range(1, last + 1)) + "."
    else:
        question, answer = writer.choice(COUNTS)
    return exchange(writer.typed(ASK + "{" + question + "}"), "This is a simple question. I know the answer.", answer)


def unknown(writer: Writer) -> list[Json]:
    topic = writer.name() if writer.chance(0.3) else writer.word()
    question = writer.typed(
        CAPITAL_QUESTION if writer.chance(0.06) else UNKNOWN_QUESTIONS,
        x=writer.invented_word() if topic.title() in (*CAPITALS, "Sluice") else topic,
        y=writer.word(),
        n=writer.number(),
        s=writer.sentence() if writer.chance(0.9) else writer.prose(writer.randint(2, 10)),
        t=writer.sentence(),
        d=writer.definition(),
    )
    answer = "Sorry, I do not know. I am a tiny demo model, and I know very little."
    return exchange(question, "I know nothing about this. I should say so.", answer)


def repeat(writer: Writer) -> list[Json]:
    text = (
        writer.sentence() if writer.chance(0.5) else " ".join(writer.code_word() for _ in range(writer.randint(1, 4)))
    )
    request = writer.phrase("{Repeat|Repeat after me|Repeat this|Say|Say this|Echo|Reply with exactly|Please repeat}")
    question = f"{request.lower() if writer.chance(0.25) else request}: {text}"
    return exchange(question, "I will repeat the text exactly.", text)


def spelled(note: str) -> str:
    return note.replace("favorite", "{favorite|favourite}").replace("color", "{color|colour}")


def tell(writer: Writer, notes: dict[str, str], note: str) -> list[Json]:
    """The user gives a note, which is added to `notes`."""
    if note == "number":
        value = writer.number()
    elif note == "word":
        value = writer.code_word()
    elif note == "favorite color" and writer.chance(0.5):
        value = writer.phrase("red|green|blue|yellow|purple|orange|pink|black|teal")
    else:
        value = writer.any_word() if note.startswith("favorite") else writer.name()
    notes[note] = value
    statement = "{|||Remember that |Please remember: }{My|My|my} " + spelled(note) + " is $x.|{" + NOTES[note][0] + "}"
    opening = "{|" + HELLO + "{,|!|.} }" if note == "name" else ""
    closing = "{||||| Remember {that|it}.| Please remember {that|it|this}.| Nice to meet you.| Don't forget.}"
    answer = f"Nice to meet you, {value}!" if note == "name" else f"I will remember that your {note} is {value}."
    question = writer.typed(opening + "{" + statement + "}" + closing, x=value)
    return exchange(question, f"The user's {note} is {value}.", answer)


def recall(writer: Writer, notes: dict[str, str], note: str) -> list[Json]:
    direct = "{What is|What is|What's|What was|Do you remember|Do you know|Tell me|Remind me of|Can you recall} my "
    question = writer.typed(direct + spelled(note) + "{|| again}?" if writer.chance(0.55) else NOTES[note][1])
    thought = f"The user asks for their {note}. "
    if note not in notes:
        return exchange(question, thought + "They have not said it.", f"You have not told me your {note}.")
    return exchange(question, thought + f"They said {notes[note]}.", f"Your {note} is {notes[note]}.")
