"""Cutting a reply into sentences, and setting aside what it denies or only supposes."""

import re

# A full stop after an option's letter, as in "B. red", doesn't end a sentence.
SENTENCE_END = r"(?:(?<=[.!?])|(?<=[.!?][\"')]))(?<!\b[A-Z]\.) +|\n"
CLAUSE_END = r"[.,;!?](?:\s|\Z)|\n|\s-\s|\b(?:but|because|since|so|therefore|though|although|whereas)\b|[；但]"
DENIES = r"(?i)\b(?:not|never|neither|nor|rather than|instead of|as opposed to|unlike)\b|n't\b|不是|不在|而非"
REJECTS = (
    r"(?i)\b(?:wrong|incorrect|false|impossible|unlikely|rule[ds]? out|eliminat\w+|no (?:indication|evidence|sign)s?"
    r"|(?:is|are|does|do|can)(?:n't| ?not)\b)|错|不对"
)
GIVES_UP = (
    r"(?i)\b(?:(?:can ?not|can't|unable to|impossible to|not possible to|no way to|hard to|difficult to|don't|do not)"
    r" (?:be )?(?:\w+ly )?(?:tell|say|know|determine|answer|count|sure|identify|calculate|help|assist|provide)"
    r"|no idea|not sure|not certain|unclear|unsure|(?:more|enough|additional) (?:\w+ )?(?:information|context|data))"
    r"|\b(?:not provided?|please provide|insufficient)\b|无法|不确定|不知道|看不清"
)
PLANS = (
    r"(?i)\A\W*(?:to (?:determine|decide|find|solve|answer|identify|calculate)"
    r"|let's (?!choose)|let us|we need|for example)"
)
SUPPOSES = r"(?i)\A\W*(?:suppose|if|whether|given that|(?:so )?(?:initially|originally|at first))\b"


def sentences(text: str) -> list[str]:
    """A line that ends in a colon is joined to the next one, which completes it."""
    joined = re.sub(r":[ \n]+", ": ", text)
    return [sentence for each in re.split(SENTENCE_END, joined) if (sentence := each.strip())]


def clauses(text: str) -> list[str]:
    """The parts between commas and conjunctions."""
    return re.split(CLAUSE_END, text)


def affirmed(text: str) -> str:
    """The text without the clauses that reject, doubt or suppose something, and without what follows a denial."""
    kept = []
    for clause in clauses(text):
        if not any(re.search(pattern, clause) for pattern in (REJECTS, GIVES_UP, PLANS, SUPPOSES)):
            kept.append(re.split(DENIES, clause)[0])
    return " , ".join(kept)
