"""Texts on which tokenizers tend to differ, among ordinary English from Python's own manual."""

import random
import re
from pydoc_data.topics import topics

AWKWARD = [
    "",
    " ",
    " \t\r\n ",
    "  space at both ends  ",
    "runs   of\t\twhite\n\nspace",
    "no-break\u00a0space, em\u2003space, line\u2028separator",
    "a bus \U0001f68c and a taxi \U0001f695",
    "\U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001f44d\U0001f3fd \U0001f1f5\U0001f1ed \u2764\ufe0f",
    "下一班公共汽车什么时候到？",
    "次のバスは何時に来ますか。ﾊﾞｽ停はどこ",
    "다음 버스는 언제 와요?",
    "mixed中文and English\U00020bb7",
    "متى تصل الحافلة التالية؟",
    "מָתַי מַגִּיעַ הָאוֹטוֹבּוּס",
    "अगली बस कब आएगी?",
    "รถเมล์คันต่อไปจะมาเมื่อไหร่",
    "Когда придёт следующий автобус?",
    "ΟΔΟΣ İstanbul Straße ǅ",
    "caf\u00e9 and cafe\u0301",
    "\u0301 starts with a mark",
    "z" + "\u0300\u0316\u0352\u0338" * 12 + "algo",
    "ﬁne ＷＩＤＥ ① ½ x² 𝐛𝐨𝐥𝐝",
    "nul\x00bell\x07escape\x1b[0m delete\x7f next\x85line",
    "\x00",
    "\ufeffzero\u200bwidth soft\u00adhyphen \u202ereversed\u202c",
    "replacement \ufffd private \ue000 last \U0010ffff",
    "[CLS] literal [SEP] special [PAD] tokens [MASK] [UNK]",
    "<s> literal </s> special <pad> tokens",
    "\"quotes\" 'and' \\backslashes\\ {braces} ##pieces \u2581mark",
    "3.14159 1,000,000 -2e-7 0x1F 2024-02-29T23:59:60Z",
    # WordPiece gives up on a word of more than 100 characters.
    "a" * 100,
    "a" * 101,
    "antidisestablishmentarianism" * 40,
]

# Their first tokens depend on bytes that lie far into the text.
SPARSE = [
    "x" * 50_000 + " and then the words that count",
    " " * 50_000 + "words after a long silence",
    "\x00" * 50_000 + "words after characters that are dropped",
]

# Each is long in bytes or in tokens in its own way, which catches a server that cuts text before tokenizing.
LONG = [
    *("bus " * count for count in (125, 126, 127, 253, 254, 255, 509, 510, 511)),
    "公共汽车" * 2000,
    "\U0001f68c " * 3000,
    "?!" * 5000,
    " " * 10_000 + "words after a silence",
    *SPARSE,
    "e" + "\u0301" * 20_000 + " words after a tower of marks",
]

ARTICLES = [" ".join(topics[name].split()) for name in sorted(topics)]
OVER_LONG = [article for article in ARTICLES if len(article.split()) > 600][:20]
SENTENCES = sorted({sentence for article in ARTICLES for sentence in re.split(r"(?<=\.) ", article)})


def varied_texts(count: int) -> list[str]:
    choose = random.Random(0)
    texts = [*AWKWARD, *LONG, *OVER_LONG]
    for awkward in AWKWARD * 4:
        sentence = choose.choice(SENTENCES)
        cut = choose.randrange(len(sentence))
        texts.append(sentence[:cut] + awkward + sentence[cut:])
    texts += choose.sample(SENTENCES, count - len(texts))
    choose.shuffle(texts)
    return texts


def searches() -> dict[str, list[str]]:
    """Each query's passages. The query, the passage or both may be too long."""
    passages = random.Random(0).sample(SENTENCES, 20)
    shorter, *_, longer = sorted(OVER_LONG, key=len)
    return {
        "How do I catch an exception?": [*passages, *AWKWARD, *LONG, *OVER_LONG[:4]],
        "下一班 bus \U0001f68c cafe\u0301\x00": AWKWARD,
        "": passages[:2],
        " ".join(shorter.split()[:250]): [passages[0], "bus " * 254, "bus " * 400, longer],
        shorter: [passages[0], "", shorter, longer],
        longer: [passages[0], shorter],
        # The longer of a pair keeps the odd token. This query is the shorter, though its start is denser.
        "?!" * 600: [longer],
    }
