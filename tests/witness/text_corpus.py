"""Texts that the tokenizer fixtures are trained and tested on."""

PROSE = [
    "The river rose through the night, and the keeper opened the sluice gates one after the other.",
    "I'm sure they've said it's fine; we'll see. DON'T SHOUT, HE'D SAY, YOU'RE NOT THE KEEPER'S FRIEND.",
    "Der Fluss stieg über Nacht, und der Wärter öffnete die größten Schleusentore.",
    "La rivière a monté pendant la nuit, et l'éclusier a ouvert les vannes l'une après l'autre.",
    "Nước sông dâng lên suốt đêm, và người gác đã mở từng cửa cống.",
    "Река поднималась всю ночь, и смотритель открыл шлюзы один за другим.",
    "Το ποτάμι ανέβαινε όλη νύχτα και ο φύλακας άνοιξε τις πύλες.",
    "河水涨了一整夜，看守人把闸门一道接一道地打开了。",
    "川は一晩中増水し、番人は水門をひとつずつ開けた。ガギグゲゴ",
    "강물이 밤새 불어나자 관리인은 수문을 하나씩 열었다.",
    "ارْتَفَعَ النَّهْرُ طوال الليل، ففتح الحارس البوابات ١٢٣.",
    "הַנָּהָר עלה כל הלילה, והשומר פתח את השערים.",
    "नदी रात भर चढ़ती रही और पहरेदार ने फाटक खोल दिए। १२३",
    "แม่น้ำขึ้นตลอดทั้งคืน ผู้ดูแลจึงเปิดประตูน้ำทีละบาน",
    "def flow(gates):\n    total = 0\n    for gate in gates:\n\t\ttotal += gate.area * 3.5  # m²\r\n    return total\n",
    '{"level": 1234567, "ratio": -0.5e10, "url": "https://example.org/a?b=c&d=%20"}',
    "👩‍👩‍👧‍👦 🇫🇷 👍🏽 ❤️ ½ Ⅷ ② 2024-12-31",
]

EDGES = [
    "",
    " ",
    "   leading and trailing   ",
    "a\n\n\n b \n \r\n\t\tc\n",
    "a\u00a0\u00a0b\u2003\u2003c\u3000\u3000d\u0085\u0085e\u2028\u2029f\x0b\x0cg\x1c\x1dh",
    "a \u180e\u180e b\u180e\n \u200b\ufeff c",  # Not white space, whatever PCRE2 says.
    "nul\x00 and \x04 delete\x7f",
    "it'\u017f 'S 'Ll",  # The long s folds to s.
    "a" * 70 + " " * 70 + "ab" * 35,
    "e\u0301 A\u030a \u212b \u2126 \u212a \u037e \u1fef \uf900 \u0958 \u0344",  # Changed by NFC.
    "q\u0307\u0323 s\u0307\u0323 \u1e69 \u0301 alone",
    "\u1112\u1161\u11ab \uac00\u11a8 \uac00\u11a7",  # Hangul, composed by rule.
    "a\u1df6\u0323 a\u0d3b\u0334 \U00011935\U00011930",  # Newer than the reference's NFC.
    "the \U00031350the \U0002ebf0the \u1c89the the\u0897the \U00011f50the",  # Newer than PCRE2's tables.
]

WITH_ADDED_TOKENS = [
    "<|im_start|>user\nthe river<|im_end|>\n<|im_start|>assistant\n<think>\n",
    "<|im_end|><|im_end|><|im_end<|im_end|>|> <think></think><thin",
    "e<|im_end|>\u0301 <think\u226f",
    "a  <left>  b  <right>  c \n<both>\u3000 d<right> <left>",
    "gate gates floodgate _gate gate, (gate) égate gate2 \U0002ebf0gate",
    "<pad><pad><pad> <pad>x",
    "caf\u00e9! cafe\u0301! <\u212a> <K>",
]
