"""English function words, by their part in a sentence."""

_GROUPS = {
    "determiners": "a an the this that these those each every either neither some any no all both such "
    "another other much many more most few",
    "pronouns": "i me my mine myself you your yours yourself yourselves he him his himself she her hers "
    "herself it its itself we us our ours ourselves they them their theirs themselves",
    "question words": "who whom whose which what when where why how whether",
    "auxiliaries": "be am is are was were been being have has had having do does did doing "
    "can cannot could may might must shall should will would",
    "prepositions": "of to in on at by for with from as into onto upon about over under up down out off "
    "through during before after between among against within until than",
    "conjunctions": "and or but nor so yet if because while although though unless since",
    "adverbs": "not there here then also too very just only again",
    "clitics, as tokenizers leave them": "'s 'm 're 've 'll 'd n't ca wo",
    "contractions": "i'm i've i'll i'd you're you've you'll you'd he's he'll he'd she's she'll she'd it's "
    "it'll we're we've we'll we'd they're they've they'll they'd that's there's here's who's what's let's "
    "isn't aren't wasn't weren't haven't hasn't hadn't don't doesn't didn't can't couldn't mustn't "
    "shouldn't won't wouldn't",
}

STOP_WORDS = frozenset(word for group in _GROUPS.values() for word in group.split())
