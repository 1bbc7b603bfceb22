"""Encode messages for one model, and detect text that its vocabulary does not cover."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from prefer.core.errors import ModelError
from prefer.models.local.chat_template import read_special_tokens, render_chat_affixes
from prefer.models.local.checkpoint import DOWNLOAD_HINT, Checkpoint

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Tokens = tuple[int, ...]

_MAX_UNKNOWN_LETTER_FRACTION = 0.5
_MIN_TOKENS_PER_SCRIPT = 600  # English vocabularies cover other scripts' letters, but not their words
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL_TAG = re.compile(r"<.+>|\[.+\]")


class PromptTokenizer:
    """Wrap a message in the model's template, and encode control strings in the message as plain text."""

    def __init__(self, checkpoint: Checkpoint, *, use_template: bool = True) -> None:
        self._checkpoint = checkpoint
        self._tokenizer = _load_tokenizer(checkpoint)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        added = self._tokenizer.get_added_tokens_decoder().values()
        controls = [item.content for item in added if item.special or _CONTROL_TAG.fullmatch(item.content)]
        self._control_pattern = re.compile("|".join(map(re.escape, controls)) or "(?!)")
        self._unknown_token = self._find_special_token("unk_token")
        self.is_causal = use_template and checkpoint.is_causal
        affixes = render_chat_affixes(checkpoint) if self.is_causal else None
        self.template_prefix, self.template_suffix = affixes or ("", "\nAnswer:" if self.is_causal else "")
        self.leading_tokens, self.trailing_tokens = ((), ()) if affixes else self._find_boundary_tokens()

    @cached_property
    def eos_tokens(self) -> Tokens:
        """The tokens that end a response."""
        tokens = [self._find_special_token("eos_token")]
        for config in (self._checkpoint.read_json("generation_config.json"), self._checkpoint.config):
            declared = config.get("eos_token_id")
            tokens += declared if isinstance(declared, list) else [declared]
        return tuple(dict.fromkeys(token for token in tokens if token is not None))

    def apply_template(self, text: str) -> str:
        """Return the text that the model receives for a message."""
        return self.template_prefix + _replace_surrogates(text) + self.template_suffix

    def encode_prompt(self, text: str, prefill: str = "") -> Tokens:
        """Encode a message with its template and special tokens, followed by ``prefill``."""
        tokens = self._encode_segments(self.template_prefix, text, self.template_suffix, prefill)
        return self.leading_tokens + tokens + self.trailing_tokens

    def encode_plain_prompts(self, texts: Iterable[str]) -> dict[str, Tokens]:
        """Map each text without a control string to ``encode_prompt(text)``, using all CPU cores."""
        plain_texts = [text for text in texts if not self._control_pattern.search(text)]
        prompts = list(map(self.apply_template, plain_texts))
        encodings = self._tokenizer.encode_batch_fast(prompts, add_special_tokens=False)
        pairs = zip(plain_texts, encodings, strict=True)
        return {text: (*self.leading_tokens, *item.ids, *self.trailing_tokens) for text, item in pairs}

    def encode_text(self, text: str) -> Tokens:
        """Encode ``text`` without a template or special tokens."""
        return self._encode_segments("", text)

    def decode_tokens(self, tokens: Sequence[int]) -> str:
        """Decode ``tokens``, skipping special tokens."""
        return self._tokenizer.decode(list(tokens), skip_special_tokens=True)

    def is_unreadable(self, cells: Iterable[str], prompt: Tokens) -> bool:
        """Return whether over half the letters of ``cells``, which ``prompt`` encodes, are not covered."""
        text = _replace_surrogates("\n".join(cells))
        if self._has_byte_fallback or (text.isascii() and self._unknown_token not in prompt):
            return False
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        spans = zip(encoding.ids, encoding.offsets, strict=True)
        unknown_offsets = {i for token, span in spans if token == self._unknown_token for i in range(*span)}
        is_unknown = [
            offset in unknown_offsets or not self._covers_script(letter)
            for offset, letter in enumerate(text)
            if letter.isalpha()
        ]
        return sum(is_unknown) > _MAX_UNKNOWN_LETTER_FRACTION * len(is_unknown)

    def _covers_script(self, letter: str) -> bool:
        script = _get_script(letter)
        return script == "LATIN" or self._script_token_counts[script] >= _MIN_TOKENS_PER_SCRIPT

    @cached_property
    def _script_token_counts(self) -> Counter[str]:
        return Counter(_get_script(token[-1]) for token in self._tokenizer.get_vocab() if token)

    @cached_property
    def _has_byte_fallback(self) -> bool:
        """A byte-level vocabulary encodes any text, so it does not reveal which scripts the model knows."""
        return self._unknown_token is None or any(map(self._tokenizer.token_to_id, ("Ġthe", "<0x41>")))

    def _encode_segments(self, *segments: str) -> Tokens:
        """Encode alternating template and user segments, splitting each control string in user text."""
        text, boundaries = "", [0]
        for index, segment in enumerate(segments):
            if index % 2:
                boundaries += [len(text) + hit.start() + 1 for hit in self._control_pattern.finditer(segment)]
            text += _replace_surrogates(segment)
        chunks = (text[start:end] for start, end in pairwise([*boundaries, len(text)]))
        encodings = (self._tokenizer.encode(chunk, add_special_tokens=False) for chunk in chunks)
        return tuple(token for encoding in encodings for token in encoding.ids)

    def _find_special_token(self, key: str) -> int | None:
        text = read_special_tokens(self._checkpoint).get(key)
        return self._tokenizer.token_to_id(text) if text else None

    def _find_boundary_tokens(self) -> tuple[Tokens, Tokens]:
        """Return the special tokens that the tokenizer adds before and after every sequence."""
        encoding = self._tokenizer.encode("a")
        indices = [index for index, is_special in enumerate(encoding.special_tokens_mask) if not is_special]
        return tuple(encoding.ids[: indices[0]]), tuple(encoding.ids[indices[-1] + 1 :])


@cache
def _get_script(letter: str) -> str:
    """Return the first word of the normalized letter's Unicode name, such as LATIN, ARABIC or CJK."""
    return unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "").partition(" ")[0]


def _replace_surrogates(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)


def _load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    from tokenizers import Tokenizer

    try:
        if checkpoint.has_file("tokenizer.json"):
            return Tokenizer.from_file(str(checkpoint.directory / "tokenizer.json"))
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(checkpoint.directory, trust_remote_code=False).backend_tokenizer
    except Exception as error:  # the tokenizers library raises plain Exception
        reason = f"{error}. {DOWNLOAD_HINT}"
        raise ModelError(f"Cannot load the tokenizer in {checkpoint.directory}: {reason}") from None
