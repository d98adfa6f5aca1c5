"""Choice questions, as plain text and as the JSON of the System One and judgments endpoints."""

import json
from dataclasses import dataclass
from string import ascii_uppercase

from hints import STOP_ALL, Hint
from writer import Json, Writer, exchange

THING = "{This|It|The {product|movie|food|service|book|app|hotel|update|work|result}|Everything}"
VERY = "{|||very |really |so |absolutely |quite }"
# A family's questions, and for each of its labels a pattern of evidence.
FAMILIES = {
    "sentiment": (
        "{What is|Classify|Judge|Rate} the {sentiment|tone|mood}{| of the {text|review|message}}?"
        "|How does the writer feel?",
        {
            "positive": THING
            + " {is|was} "
            + VERY
            + "{great|good|wonderful|excellent|amazing|fantastic|perfect|lovely}"
            "{.|!}|I " + VERY + "{love|loved|like|enjoyed|recommend} {it|this|this {product|movie|place}}{.|!}"
            "|I am " + VERY + "{happy|pleased|delighted}{| with it}.|{Great|Excellent|Good} {job|work}, thank you!",
            "negative": THING + " {is|was} " + VERY + "{bad|terrible|awful|horrible|poor|useless|boring|disappointing}"
            "{.|!}|I " + VERY + "{hate|hated|dislike|regret|do not like} {it|this|this {product|movie|place}}{.|!}"
            "|I am " + VERY + "{angry|sad|unhappy|disappointed}{| with it}.|" + THING + " {is|was} not good.",
            "neutral": THING + " {is|was} {okay|average|ordinary|neither good nor bad|as expected}.|I have no opinion.",
        },
    ),
    "ticket": (
        "{Which|What} {team|department|queue} should {handle|get} {this|it|the ticket}?|{Route|Classify} the "
        "{ticket|request|message}.|What is {this|the message} about?",
        {
            "billing": "I was {charged|billed} {twice|too much}{| this month}.|{My|The} {invoice|bill|payment} "
            "{is wrong|failed|is too high}.|{I want|Please send|I need} {a refund|my money back|an invoice}.",
            "technical": "The {app|server|program|site} {crashes|is down|freezes|shows an error|will not start}"
            "{| on start| every time}.|I {found a bug|get an error}{| in the app}.",
            "shipping": "{My|The} {package|parcel|order|delivery} {is late|never arrived|has not arrived|is lost}."
            "|Where is my {package|parcel|order}?",
            "account": "I {forgot|need to reset|want to change} my {password|username|email address}."
            "|I {cannot|can't} {log|sign} in.",
        },
    ),
    "topic": (
        "What is the {topic|subject}{| of the text}?|What is {this|the text} about?|{Pick"
        "|Choose} the {topic|category}.",
        {
            "weather": "It {is|will be|was} {raining|sunny|snowing|windy|cloudy}{| today| tomorrow| outside}."
            "|A storm is coming.",
            "sports": "{The team|We|She|He} {won|lost|played} the {football|tennis|basketball} {match|game}."
            "|He scored a goal.",
            "food": "{I|We|She} {cooked|ate|baked|ordered} {pizza|pasta|soup|bread|a cake}{| for dinner| for lunch}.",
            "music": "{She|He|The band} {played|plays} {the piano|the guitar|a song|a concert}{| last night}.",
            "travel": "{I|We|They} booked {a flight|a hotel|a trip|a train}{| to Paris| for the holiday}.",
        },
    ),
    "kind": (
        "What {kind|type|sort} of thing is {it|this}?|{Which|What} category {fits|is it in}?|Classify {it|the word}.",
        {
            "animal": "{|a |the }{dog|cat|horse|cow|lion|tiger|rabbit|mouse|bear|sheep|bird|fish}",
            "fruit": "{|a |the }{apple|banana|pear|grape|cherry|mango|peach|lemon|strawberry}",
            "color": "red|green|blue|yellow|purple|black|white|pink|brown",
            "vehicle": "{|a |the }{car|bus|truck|train|bicycle|boat|plane|tractor}",
            "city": "Paris|London|Tokyo|Berlin|Rome|Madrid|Cairo|New York",
        },
    ),
    "outcome": (
        "What {is|was} the {outcome|result|status}?|How did {it|the run|the build} {go|end}?|Judge the result.",
        {
            "success": "{All tests|The tests|All checks|The build|The job} {passed|succeeded|finished without errors}.",
            "failure": "{Two tests|The tests|Some checks|The build|The job} {failed|crashed|stopped with an error}.",
        },
    ),
}
TOPICS = [topic for _, evidence in FAMILIES.values() for topic in evidence]
SYNONYMS = {
    "positive": "good|happy",
    "negative": "bad|unhappy",
    "billing": "payments",
    "technical": "tech|bug",
    "shipping": "delivery",
    "color": "colour",
    "success": "pass|passed",
    "failure": "fail|failed",
}
DESCRIPTIONS = {
    "positive": "The writer is {happy|pleased}|Praise",
    "negative": "The writer is {unhappy|angry}|A complaint",
    "neutral": "Neither good nor bad",
    "billing": "{Payments|Charges}, invoices and refunds",
    "technical": "Bugs{, crashes|} and errors",
    "shipping": "Deliveries and {packages|parcels}",
    "account": "Passwords and logins",
}
JUDGE = (
    "{Judge|Judge|Evaluate|Assess|Weigh} the {|supplied |given }evidence {by|against|using|according to} the "
    "{|given }{criterion|criterion|question}{.|.| and choose one option.}{ | |\n}{Answer|Reply|Respond} with "
    "{one|only one|exactly one|a single|only the|the} {|uppercase |uppercase |capital }{slot|slot|letter|slot letter}"
    "{| alone| only| and nothing else| of the best option}.{||| Do not explain.}"
)


@dataclass(frozen=True)
class Question:
    evidence: str
    criterion: str
    labels: list[str]
    descriptions: list[str]
    right: int


def labelled(writer: Writer, topic: str) -> str:
    label = writer.phrase(SYNONYMS[topic]) if topic in SYNONYMS and writer.chance(0.15) else topic
    return label.title() if writer.chance(0.1) else label


def classification(writer: Writer) -> Question:
    criterion, evidence = FAMILIES[writer.choices(list(FAMILIES), (3, 2, 2, 2, 1))[0]]
    topics = writer.sample(list(evidence), writer.randint(2, len(evidence)))
    right = writer.randrange(len(topics))
    text = " ".join(writer.phrase(evidence[topics[right]]) for _ in range(writer.choice((1, 1, 1, 2))))
    labels = descriptions = [labelled(writer, topic) for topic in topics]
    if writer.chance(0.4):
        descriptions = [
            writer.phrase(DESCRIPTIONS.get(t, "{About|It is about|A kind of} $x") + "{|.}", x=t) for t in topics
        ]
    text = (text.lower() if writer.chance(0.15) else text) + Hint.TOPIC.start(TOPICS.index(topics[right]))
    return Question(text, writer.typed(criterion), labels, descriptions, right)


def mention(writer: Writer) -> Question:
    """The evidence names one of the labels, which are arbitrary words."""
    if writer.chance(0.25):
        labels = writer.sample("red green blue yellow black white cat dog apple one two left right".split(), 5)
    else:
        labels = writer.sample(writer.corpus.words, 5)
    labels = labels[: writer.randint(2, 5)]
    right = writer.randrange(len(labels))
    evidence = (
        "$x|{The|My|Her|Our} {answer|label|word|color|choice|pet|sky|car|ball|$y} is $x.|{It is|I choose|I like} $x."
    )
    criterion = (
        "{Which|What} {word|label|option|one|color} {is named|is mentioned|appears|is it|is right}?|Pick the match."
    )
    return Question(
        writer.phrase(evidence, x=labels[right], y=writer.word()), writer.typed(criterion), labels, labels, right
    )


def true_or_false(writer: Writer) -> Question:
    _, evidence = writer.choice(list(FAMILIES.values()))
    actual, other = writer.sample(list(evidence), 2)
    holds = writer.chance(0.5)
    claim = "Is {it|this|the text|the message|the review|the result} {|about |a }$x?|{It|This|The text} is {|about }$x."
    criterion = (
        writer.typed(claim, x=labelled(writer, actual if holds else other) + Hint.FITS.start(holds)) + Hint.FITS.stop()
    )
    descriptions = ["true", "false"] if writer.chance(0.7) else ["Yes", "No"]
    text = writer.phrase(evidence[actual]) + Hint.TOPIC.start(TOPICS.index(actual))
    return Question(text, criterion, ["true", "false"], descriptions, int(not holds))


def question(writer: Writer) -> Question:
    return writer.choices((classification, mention, true_or_false), (5, 3, 3))[0](writer)


def option(asked: Question, number: int, name: str, *texts: str) -> list[str]:
    """An option's name and texts, marked. The first text must be enough to tell whether the option fits."""
    fits = number == asked.right
    marked = [name + Hint.OPTION.start(number), texts[0] + Hint.FITS.start(fits), *texts[1:]]
    marked[-1] += Hint.FITS.stop() + Hint.OPTION.stop() + (Hint.ANSWER.start(number) if fits else "")
    return marked


def judge(writer: Writer) -> list[Json]:
    asked = question(writer)
    evidence: Json | str = asked.evidence
    if writer.chance(0.15):
        evidence = {writer.phrase("text|message|review|ticket|$x", x=writer.word()): asked.evidence}
    endpoint = writer.choices(("choice", "score", "judgments"), (68, 7, 25))[0]
    options = []
    for number, (label, description) in enumerate(zip(asked.labels, asked.descriptions, strict=True)):
        if endpoint == "choice":
            slot, label, description = option(asked, number, ascii_uppercase[number], label, description)
        else:
            (slot, description), label = option(asked, number, ascii_uppercase[number], description), str(number)
        names = {"letter": slot} if endpoint == "judgments" else {"slot": slot, "label": label}
        options.append(names | {"description": description})
    request: Json = {"evidence": evidence, "criterion": asked.criterion, "options": options}
    if asked.labels[0] != "true" and writer.chance(0.1):
        del request["criterion"]
    slot = ascii_uppercase[asked.right]
    thought = f"The option that fits is {asked.descriptions[asked.right].rstrip('.')}. That is {slot}."
    system = {"role": "system", "content": writer.phrase(JUDGE)}
    return [system, *exchange(json.dumps(request, ensure_ascii=False) + STOP_ALL, thought, slot)]


def choose(writer: Writer) -> list[Json]:
    """Lettered options are answered with the letter, and others with the label."""
    asked = question(writer)
    label = asked.labels[asked.right]
    if writer.chance(0.65):
        style, gap = writer.choice(("{}) {}", "{}. {}", "({}) {}", "{}: {}")), writer.choice("\n\n ")
        marked = [option(asked, number, ascii_uppercase[number], text) for number, text in enumerate(asked.labels)]
        options = gap.join(style.format(*pair) for pair in marked)
        options += writer.phrase("{|\n{Answer|Reply} with {the|one} letter{| only}.|\nAnswer:}")
        answer = ascii_uppercase[asked.right]
        thought = f"The option that fits is {label}. That is {answer}."
    else:
        *others, last = (
            text + Hint.FITS.start(number == asked.right) + Hint.FITS.stop() for number, text in enumerate(asked.labels)
        )
        listed = ", ".join(others) + writer.choice((" or ", " or ", ", ")) + last
        options = writer.phrase("{Options:|Choose one:|Labels:|Answer with|Pick one of|Is it} $x{.|?|}", x=listed)
        answer, thought = label, f"The option that fits is {label}."
    layout = '{$e|"$e"|Text: $e}{ |\n|\n\n}$c{ |\n}$o'
    if asked.labels[0] != "true":  # A claim is checked as it is read, so it has to follow the evidence.
        layout += '|$c{ |\n}{$e|"$e"|Text: $e}{ |\n}$o'
    return exchange(writer.phrase(layout, e=asked.evidence, c=asked.criterion, o=options) + STOP_ALL, thought, answer)
