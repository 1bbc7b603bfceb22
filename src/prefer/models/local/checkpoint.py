"""A model's files in a directory, and the properties that its configuration declares."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from prefer.core.errors import InputError

type Config = dict[str, Any]

WEIGHTS_FILE = "model.safetensors"
WEIGHTS_INDEX_FILE = "model.safetensors.index.json"
POOLING_FILE = "1_Pooling/config.json"
MODULES_FILE = "modules.json"
# Saved classifiers hold fingerprints of the next two lists, so their contents and order are fixed.
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt")
CONFIG_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "merges.txt",
    POOLING_FILE,
    WEIGHTS_INDEX_FILE,
)
SENTENCE_MODULE_PATTERNS = (
    MODULES_FILE,
    "config_sentence_transformers.json",
    "sentence_*_config.json",
    "*_Pooling/config.json",
    "*_Dense/config.json",
    f"*_Dense/{WEIGHTS_FILE}",
)
# Appended to ``ModelSpec.revision`` where ``Checkpoint.format_1_output_scale`` is not 1. It separates
# correctly scaled results from the saved classifiers and cache entries that depend on that scale.
UNSCALED_REVISION_SUFFIX = "+unscaled"
# The ``answer_format`` of an embedder that follows its sentence-transformers configuration.
# The empty value selects format 1 pooling, which older saved classifiers depend on.
SENTENCE_TRANSFORMERS_FORMAT = "sentence-transformers"
DOWNLOAD_HINT = "Delete the model and download it again."
_GENERATIVE_SUFFIXES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_FINGERPRINT_SAMPLE_BYTES = 1 << 16
_FINGERPRINT_SAMPLE_COUNT = 256


@dataclass(frozen=True)
class Checkpoint:
    """One revision of a model. ``directory`` may hold only its configuration until it is downloaded."""

    name: str
    directory: Path
    revision: str = ""

    def has_file(self, filename: str) -> bool:
        """Return whether ``filename`` is on disk."""
        return (self.directory / filename).is_file()

    def read_json(self, filename: str, expected_type: type = dict) -> Any:
        """Parse ``filename`` as a value of ``expected_type``, which is empty if the file is missing."""
        path = self.directory / filename
        try:
            value = json.loads(path.read_bytes()) if path.is_file() else expected_type()
            if not isinstance(value, expected_type):
                raise ValueError(f"expected {expected_type.__name__}, got {type(value).__name__}")
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {path}: {error}. {DOWNLOAD_HINT}") from None
        return value

    @cached_property
    def config(self) -> Config:
        return self.read_json("config.json")

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(self.config.get("is_encoder_decoder"))

    @property
    def is_generative(self) -> bool:
        return any(name.endswith(_GENERATIVE_SUFFIXES) for name in self.config.get("architectures") or [])

    @property
    def is_causal(self) -> bool:
        return self.is_generative and not self.is_encoder_decoder

    @property
    def is_quantized(self) -> bool:
        return "quantization_config" in self.config

    @property
    def max_positions(self) -> int | None:
        """The maximum sequence length, or None where positions are relative, as in T5."""
        if "relative_attention_num_buckets" in self.config and self.is_encoder_decoder:
            return None
        config = self.config.get("text_config", self.config)
        return config.get("max_position_embeddings") or config.get("n_positions")

    @property
    def parameter_count(self) -> float:
        """An estimate of the weights that multiply each token. Undeclared sizes are flan-t5-large's."""
        config = self.config
        width = config.get("hidden_size") or config.get("d_model") or config.get("n_embd") or 1024
        depth = config.get("num_hidden_layers") or config.get("num_layers") or config.get("n_layer") or 24
        return 12.0 * depth * width**2  # 4 square matrices in attention and 8 in the feed-forward block

    @property
    def format_1_output_scale(self) -> float:
        """The factor on outputs in a spec without ``UNSCALED_REVISION_SUFFIX``: T5's rule applied to mT5."""
        is_scaled = self.config.get("scale_decoder_outputs", self.config.get("tie_word_embeddings", True))
        return self.config["d_model"] ** -0.5 if self.config.get("model_type") == "mt5" and is_scaled else 1.0

    @property
    def weight_files(self) -> list[str]:
        shards = self.read_json(WEIGHTS_INDEX_FILE).get("weight_map", {}).values()
        return sorted(set(shards)) or [WEIGHTS_FILE]

    @property
    def has_weights(self) -> bool:
        return all(map(self.has_file, self.weight_files))

    @property
    def has_tokenizer(self) -> bool:
        return any(map(self.has_file, TOKENIZER_FILES))

    @cached_property
    def sentence_modules(self) -> list[tuple[str, str]]:
        """The type and directory of each sentence-transformers module. Built-in types have short names."""
        entries = self.read_json(MODULES_FILE, list)
        try:
            modules = [(str(entry["type"]), str(entry["path"])) for entry in entries]
        except KeyError, TypeError:
            reason = f"each entry needs a type and a path. {DOWNLOAD_HINT}"
            raise InputError(f"Cannot read {self.directory / MODULES_FILE}: {reason}") from None
        return [(re.sub(r"^sentence_transformers\.(.*\.)?", "", name), path) for name, path in modules]

    @property
    def has_sentence_modules(self) -> bool:
        """Whether all sentence-transformers files are on disk. True for a model that has none."""
        if not self.sentence_modules:
            return not self.has_file(POOLING_FILE)
        required_files = {"Pooling": ["config.json"], "Dense": ["config.json", WEIGHTS_FILE]}
        return all(
            self.has_file(f"{path}/{filename}")
            for module_type, path in self.sentence_modules
            for filename in required_files.get(module_type, [])
        )

    def compute_fingerprint(self, extra_patterns: Sequence[str] = ()) -> str:
        """Hash samples of each file, including those matching ``extra_patterns``. Copies hash equally."""
        extra_paths = sorted(path for pattern in extra_patterns for path in self.directory.glob(pattern))
        extra_files = [path.relative_to(self.directory).as_posix() for path in extra_paths]
        digest = hashlib.sha256()
        filenames = (*CONFIG_FILES, *TOKENIZER_FILES, *self.weight_files, *extra_files)
        for filename in filter(self.has_file, filenames):
            path = self.directory / filename
            size = path.stat().st_size
            digest.update(f"{filename}:{size}".encode())
            stride = max(_FINGERPRINT_SAMPLE_BYTES, size // _FINGERPRINT_SAMPLE_COUNT)
            with path.open("rb") as file:
                for offset in range(0, size, stride):
                    file.seek(offset)
                    digest.update(file.read(_FINGERPRINT_SAMPLE_BYTES))
        return digest.hexdigest()[:40]  # the length of a commit hash
