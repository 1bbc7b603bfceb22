"""The ``Backend`` for a scorer, writer or embedder that runs in this process."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from prefer.core.errors import ModelError
from prefer.core.progress import Progress
from prefer.core.results import Floats, Status, Usage
from prefer.core.task import Message
from prefer.models.answers import append_answer_format
from prefer.models.local.answer_trie import AnswerTrie, build_answer_trie
from prefer.models.local.batching import run_batches
from prefer.models.local.checkpoint import SENTENCE_TRANSFORMERS_FORMAT, UNSCALED_REVISION_SUFFIX, Checkpoint
from prefer.models.local.generation import GenerationState
from prefer.models.local.hub import download_checkpoint
from prefer.models.local.tokenizer import PromptTokenizer, Tokens
from prefer.models.stated import build_stated_request, parse_stated_scores
from prefer.models.truncation import MAX_CHARACTERS_PER_TOKEN, truncate_message
from prefer.models.types import (
    Embedding,
    Failure,
    Generation,
    GenerationRequest,
    ModelSpec,
    ResultCallback,
    Role,
    ScoreRequest,
    Scores,
)

if TYPE_CHECKING:
    from prefer.models.local.cpu.bert import BertEngine
    from prefer.models.local.cpu.llama import LlamaEngine
    from prefer.models.local.cpu.t5 import T5Engine
    from prefer.models.local.embedding import EmbeddingPipeline
    from prefer.models.local.transformers_engine import TransformersEncoder, TransformersEngine


class _EncodedMessage(NamedTuple):
    message: Message
    tokens: Tokens
    is_shortened: bool


class LocalBackend:
    """A local model. Its files, its tokenizer, torch and its weights are each loaded on first use."""

    def __init__(self, spec: ModelSpec, progress: Progress, device: str = "auto") -> None:
        self.spec, self._progress, self._device_name = spec, progress, device
        self._is_sentence_model = spec.answer_format == SENTENCE_TRANSFORMERS_FORMAT

    def count_tokens(self, text: str) -> int:
        """Count the input tokens of a message, including special tokens and the chat template."""
        return len(self._tokenizer.encode_prompt(text))

    def render_request(self, request: ScoreRequest) -> str:
        """Return the exact text that the model receives, after truncation."""
        message = append_answer_format(request.message, self.spec.answer_format)
        return self._tokenizer.apply_template(self._encode_messages([message])[0].message.text)

    def score_requests(self, requests: Sequence[ScoreRequest], on_result: ResultCallback[Scores]) -> None:
        """Compute the log-probabilities of each request's answers."""
        if self.spec.scoring == "stated":
            self.generate_texts(
                [build_stated_request(request, self.spec.answer_format) for request in requests],
                lambda index, result: on_result(index, parse_stated_scores(result, requests[index])),
            )
            return
        inputs = self._encode_messages([request.message for request in requests])
        groups = defaultdict(list)
        for index in self._select_readable(inputs, on_result):
            groups[requests[index].answers, inputs[index].message.segments[0]].append(index)
        tries = {key: build_answer_trie(key, self._tokenizer) for key in {answers for answers, _ in groups}}
        is_unscaled = self.spec.revision.endswith(UNSCALED_REVISION_SUFFIX)

        def score_batch(trie: AnswerTrie, shared_prefix: Tokens, batch: list[int]) -> None:
            prompts = [inputs[index].tokens for index in batch]
            logits, hidden_states = self._scoring_engine.compute_logits(prompts, trie, shared_prefix)
            self._check_finite(logits)
            scale = 1.0 if is_unscaled else self._checkpoint.format_1_output_scale
            results = zip(batch, trie.compute_logprobs(logits * scale), hidden_states * scale, strict=True)
            for index, logprobs, hidden_state in results:
                returned_state = hidden_state if requests[index].return_hidden_state else None
                usage = Usage(1, len(inputs[index].tokens), 1)
                on_result(index, Scores(logprobs, returned_state, inputs[index].is_shortened, usage))

        for (answers, first_segment), indices in groups.items():
            trie, shared_prefix = tries[answers], self._tokenizer.encode_prompt(first_segment)
            token_counts = {index: len(inputs[index].tokens) + len(trie.prefixes) for index in indices}
            token_limit = self._scoring_engine.batch_token_limit
            run_batches(token_counts, token_limit, partial(score_batch, trie, shared_prefix))

    def generate_texts(
        self, requests: Sequence[GenerationRequest], on_result: ResultCallback[Generation]
    ) -> None:
        """Generate a response to each request. Requests with equal prompts are decoded together."""
        encode_request = cache(self._encode_generation_prompt)
        prompts = [encode_request(item.message, item.prefill, item.max_tokens) for item in requests]
        inputs = self._select_readable(prompts, on_result)
        if not inputs:
            return
        engine = self._generation_engine
        sample_counts = Counter(encoded.tokens for encoded in inputs.values())
        token_counts = {
            index: requests[index].max_tokens
            + len(encoded.tokens) // (sample_counts[encoded.tokens] if engine.deduplicates_prompts else 1)
            for index, encoded in sorted(inputs.items(), key=lambda item: item[1].tokens)
        }

        def generate_batch(batch: list[int]) -> None:
            indices = {
                GenerationState(requests[i], inputs[i].tokens, inputs[i].is_shortened, self._tokenizer): i
                for i in batch
                if i in inputs  # a retry after MemoryError skips the responses already delivered
            }
            for state in engine.generate_tokens(list(indices)):
                del inputs[indices[state]]
                on_result(indices[state], state.build_result())

        run_batches(token_counts, engine.generation_token_limit, generate_batch)

    def embed_texts(
        self, texts: Sequence[str], on_result: ResultCallback[Embedding], instruction: str = ""
    ) -> None:
        """Compute a unit vector for each text. Only an instruction-tuned embedder uses ``instruction``."""
        if not texts:
            return
        pipeline = self._embedding_pipeline
        convert_case: Callable[[str], str] = str.lower if pipeline.lowercases_input else str
        prefix = convert_case(pipeline.format_prefix(instruction))
        prefix_token_count = self.count_tokens(prefix) - len(self._tokenizer.trailing_tokens) if prefix else 0
        messages = [Message((prefix, convert_case(text), "")) for text in texts]
        inputs = self._select_readable(self._encode_messages(messages), on_result)

        def embed_batch(batch: list[int]) -> None:
            outputs = self._embedding_engine.encode_prompts([inputs[index].tokens for index in batch])
            for index, hidden_states in zip(batch, outputs, strict=True):
                vector = pipeline.compute_vector(hidden_states, prefix_token_count)
                self._check_finite(vector)
                on_result(index, Embedding(vector, inputs[index].is_shortened))

        if inputs:
            token_counts = {index: len(encoded.tokens) for index, encoded in inputs.items()}
            run_batches(token_counts, self._embedding_engine.batch_token_limit, embed_batch)

    def _encode_messages(self, messages: list[Message], limit: int | None = None) -> list[_EncodedMessage]:
        """Truncate each message to ``limit`` tokens, by default the spec's, and encode it."""
        limit = self.spec.max_input_tokens if limit is None else limit
        texts = [message.text for message in messages if len(message.text) < MAX_CHARACTERS_PER_TOKEN * limit]
        known_prompts = self._tokenizer.encode_plain_prompts(texts)

        @lru_cache(maxsize=16)  # the steps of one truncation
        def encode_prompt(text: str) -> Tokens:
            return known_prompts.get(text) or self._tokenizer.encode_prompt(text)

        def encode_message(message: Message) -> _EncodedMessage:
            truncated = truncate_message(message, lambda text: len(encode_prompt(text)), limit)
            return _EncodedMessage(truncated, encode_prompt(truncated.text), truncated.text != message.text)

        return list(map(encode_message, messages))

    def _encode_generation_prompt(self, message: Message, prefill: str, max_tokens: int) -> _EncodedMessage:
        """Encode ``message``. A causal model also needs positions for ``prefill`` and the response."""
        tokenizer, limit = self._tokenizer, self.spec.max_input_tokens
        if tokenizer.is_causal and (positions := self._checkpoint.max_positions):
            limit = min(limit, positions - max_tokens - len(tokenizer.encode_text(prefill)))
        [encoded] = self._encode_messages([message], limit)
        # A trailing space belongs to the next token, so the model generates it.
        suffix = prefill.rstrip(" ") if tokenizer.is_causal else ""
        return encoded._replace(tokens=tokenizer.encode_prompt(encoded.message.text, suffix))

    def _select_readable(
        self, inputs: list[_EncodedMessage], on_result: Callable[[int, Failure], None]
    ) -> dict[int, _EncodedMessage]:
        """Return the inputs that the vocabulary covers, by index, and deliver a failure for each other."""
        failure = Failure(Status.UNREADABLE, f"Most of the row's letters are unknown to {self.spec.name}.")
        readable = {}
        for index, encoded in enumerate(inputs):
            if self._tokenizer.is_unreadable(encoded.message.cells, encoded.tokens):
                on_result(index, failure)
            else:
                readable[index] = encoded
        return readable

    def _check_finite(self, outputs: Floats) -> None:
        if not np.isfinite(outputs).all():
            raise ModelError(
                f"{self.spec.name} returned NaN or infinite values at precision={self.spec.precision!r}. "
                "Refit with --precision float32, or choose another model."
            )

    def _load_engine(self, role: Role) -> Any:
        from prefer.models.local.device import resolve_device
        from prefer.models.local.engines import load_engine

        return load_engine(self._checkpoint, self.spec.precision, resolve_device(self._device_name), role)

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        name, revision = self.spec.name, self.spec.revision
        return download_checkpoint(name, revision, self._progress, self._is_sentence_model)

    @cached_property
    def _tokenizer(self) -> PromptTokenizer:
        return PromptTokenizer(self._checkpoint, use_template=not self._is_sentence_model)

    @cached_property
    def _scoring_engine(self) -> T5Engine | LlamaEngine | TransformersEngine:
        return self._load_engine("scorer")

    @cached_property
    def _generation_engine(self) -> LlamaEngine | TransformersEngine:
        return self._load_engine("writer")

    @cached_property
    def _embedding_engine(self) -> BertEngine | TransformersEncoder:
        return self._load_engine("embedder")

    @cached_property
    def _embedding_pipeline(self) -> EmbeddingPipeline:
        from prefer.models.local.embedding import load_embedding_pipeline, load_format_1_pipeline

        load_pipeline = load_embedding_pipeline if self._is_sentence_model else load_format_1_pipeline
        return load_pipeline(self._checkpoint)
