"""Tells whether two words are spelled like forms of one English word. It knows nothing of their meaning."""

import re
from functools import lru_cache

from vecsearch.text.folding import fold

_IRREGULAR = """
be am is are was were been being, have has had, do does did done doing, go goes went gone going,
arise arose arisen, awake awoke awoken, bear bore borne, beat beaten, become became, begin began begun,
bend bent, bind bound, bite bit bitten, bleed bled, blow blew blown, break broke broken, breed bred,
bring brought, build built, burn burnt, buy bought, catch caught, choose chose chosen, come came,
creep crept, deal dealt, die dying died, dig dug, draw drew drawn, dream dreamt, drink drank drunk,
drive drove driven, eat ate eaten, fall fell fallen, feed fed, feel felt, fight fought, find found,
flee fled, fly flew flown, forbid forbade forbidden, forget forgot forgotten, forgive forgave forgiven,
freeze froze frozen, get got gotten, give gave given, grow grew grown, hang hung, hear heard,
hide hid hidden, hold held, keep kept, kneel knelt, know knew known, lay laid, lead led, learn learnt,
leave left, lend lent, lie lain lying lied, light lit, lose lost, make made, mean meant, meet met, pay paid,
ride rode ridden, ring rang rung, rise rose risen, run ran, say said, see saw seen seeing, seek sought,
sell sold, send sent, shake shook shaken, shine shone, shoot shot, show shown, shrink shrank shrunk,
sing sang sung, sink sank sunk, sit sat, sleep slept, slide slid, speak spoke spoken, speed sped,
spend spent, spin spun, spit spat, spring sprang sprung, stand stood, steal stole stolen, stick stuck,
sting stung, strike struck stricken, swear swore sworn, sweep swept, swim swam swum, swing swung,
take took taken, teach taught, tear tore torn, tell told, think thought, throw threw thrown, tie tying tied,
understand understood, use used using, wake woke woken, wear wore worn, weep wept, win won,
withdraw withdrew withdrawn, write wrote written,
good better best, bad worse worst, far farther farthest further furthest, little less least, many more most,
child children, foot feet, goose geese, louse lice, mouse mice, ox oxen, person people, tooth teeth,
calf calves, half halves, knife knives, leaf leaves, life lives, loaf loaves, self selves, shelf shelves,
thief thieves, wife wives, wolf wolves, analysis analyses, basis bases, crisis crises, thesis theses,
criterion criteria, datum data, medium media, phenomenon phenomena, index indices, matrix matrices
"""
_IRREGULAR_BASES = {form: base for base, *forms in map(str.split, _IRREGULAR.split(",")) for form in forms}
_PLURALS = {"ies$": "y", "(s|x|z|ch|sh|o)es$": r"\1", "(?<!s)s$": "", "men$": "man"}
_ENDING = re.compile(r"(.{2,}?)(ing|ed|est|er)")
_SHORT_SYLLABLE = re.compile(r"[^aeiou]*[aeiou][^aeiouwxy]")
_VOWEL = re.compile("[aeiouy]")


@lru_cache(maxsize=2**17)
def _bases(spelling: str) -> frozenset[str]:
    """The word, and all that it could be a form of. Those need not be real words."""
    word = fold(spelling)
    bare = re.sub("['’]s?$", "", word)
    bases = [re.sub(ending, singular, bare) for ending, singular in _PLURALS.items()]
    if (match := _ENDING.fullmatch(bare)) and _VOWEL.search(stem := match[1]):
        bases.append(stem + "e")
        if not _SHORT_SYLLABLE.fullmatch(stem):  # car would give carring, so caring is not its form.
            bases.append(stem)
        if stem[-1] == stem[-2]:
            bases.append(stem[:-1])
        if stem[-1] == "i":
            bases.append(stem[:-1] + "y")
    return frozenset([word, bare, _IRREGULAR_BASES.get(bare, bare), *(one for one in bases if len(one) > 2)])


@lru_cache(maxsize=2**17)
def near_answer(predicted: str, expected: tuple[str, ...]) -> int:
    """The place, from 1, of the first `expected` word that shares a base with `predicted`, or 0."""
    bases = _bases(predicted)
    for place, word in enumerate(expected, 1):
        if not bases.isdisjoint(_bases(word)):
            return place
    return 0


def is_near_miss(predicted: str, expected: tuple[str, ...]) -> bool:
    """Whether `predicted` differs from an `expected` word only in case, by an ending or as an irregular form."""
    return near_answer(predicted, expected) > 0
