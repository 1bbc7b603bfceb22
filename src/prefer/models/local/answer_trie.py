"""A trie of answer tokens, pruned where one answer remains.

At each node the model's probability is renormalized over the children that lead to an answer. The answers'
probabilities therefore sum to one, with no length penalty.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from prefer.core.errors import InputError
from prefer.core.results import Floats
from prefer.models.local.tokenizer import PromptTokenizer, Tokens


@dataclass(frozen=True)
class AnswerTrie:
    """``prefixes`` are common to several answers, and sorted, so the empty prefix is first.

    ``leaves`` maps each shortest prefix that identifies one answer to that answer's index.
    """

    prefixes: tuple[Tokens, ...]
    leaves: Mapping[Tokens, int]

    @classmethod
    def from_spellings(cls, spellings: Mapping[Tokens, int]) -> AnswerTrie:
        """Build the trie from a map of token sequences, none a prefix of another, to answer indices."""
        answers_by_path = defaultdict(set)
        for spelling, answer_index in spellings.items():
            for depth in range(1, len(spelling) + 1):
                answers_by_path[spelling[:depth]].add(answer_index)
        prefixes = {(), *(path for path, answers in answers_by_path.items() if len(answers) > 1)}
        leaves = {
            path: min(answers)
            for path, answers in answers_by_path.items()
            if path not in prefixes and path[:-1] in prefixes
        }
        return cls(tuple(sorted(prefixes)), leaves)

    @property
    def tokens(self) -> list[int]:
        """The tokens whose logits are needed."""
        return sorted({token for leaf in self.leaves for token in leaf})

    def compute_logprobs(self, logits: Floats) -> Floats:
        """Convert ``logits`` of shape (rows, prefixes, tokens) to log-probabilities (rows, answers)."""
        columns = {token: index for index, token in enumerate(self.tokens)}
        children = defaultdict(list)
        for path in (*self.prefixes[1:], *self.leaves):
            children[path[:-1]].append(path)
        path_logprobs: dict[Tokens, Floats] = {(): np.zeros(len(logits))}
        for index, prefix in enumerate(self.prefixes):
            step = logits[:, index, [columns[path[-1]] for path in children[prefix]]].astype(np.float64)
            step -= np.logaddexp.reduce(step, axis=1, keepdims=True)
            path_logprobs |= zip(children[prefix], path_logprobs[prefix] + step.T, strict=True)
        logprobs = np.full((len(logits), max(self.leaves.values()) + 1), -np.inf)
        for leaf, answer_index in self.leaves.items():
            logprobs[:, answer_index] = np.logaddexp(logprobs[:, answer_index], path_logprobs[leaf])
        return np.minimum(logprobs, 0.0)


def build_answer_trie(answers: tuple[str, ...], tokenizer: PromptTokenizer) -> AnswerTrie:
    """Build the trie of ``answers``. For a causal model, add variant spellings that no other answer has."""
    eos = tokenizer.eos_tokens[:1]
    spellings: dict[Tokens, int] = {}
    for index, answer in enumerate(answers):
        first_index = spellings.setdefault(tokenizer.encode_text(answer) + eos, index)
        if first_index != index:
            raise InputError(
                f"The model cannot tell the answers {answers[first_index]!r} and {answer!r} apart, because "
                "they encode to the same tokens. Rename them in English, or choose another model."
            )
    if tokenizer.is_causal:
        spaces = [""] if tokenizer.template_suffix[-1:].isspace() else ["", " "]
        for change_case in (str, lambda text: text[:1].upper() + text[1:], str.lower):
            for index, answer in enumerate(answers):
                for variant in (space + change_case(answer) + end for space in spaces for end in ("", ".")):
                    spellings.setdefault(tokenizer.encode_text(variant) + eos, index)
    return AnswerTrie.from_spellings(spellings)
