"""Tiny random-weight checkpoints, and helpers that call a local backend."""

import json
from dataclasses import replace

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from prefer.core.progress import Progress
from prefer.core.task import Message
from prefer.models.config import ModelConfig
from prefer.models.local import transformers_engine
from prefer.models.local_factory import LocalBackendFactory
from prefer.models.types import ScoreRequest

CPU = torch.device("cpu")
FACTORY = LocalBackendFactory(Progress(), "cpu")
CHARACTERS = "abcdefghijklmnopqrstuvwxyzIQA .,:?\n"
VOCABULARY = {token: index for index, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", *CHARACTERS])}
_SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_ENCODER_SHAPE = _SHAPE | {"initializer_range": 0.2, "max_position_embeddings": 130}
_T5_SHAPE = {
    "d_model": 32,
    "d_kv": 8,
    "d_ff": 64,
    "num_layers": 2,
    "num_heads": 4,
    "decoder_start_token_id": 1,
}
_ARCHITECTURES = {
    "llama": ("LlamaForCausalLM", _SHAPE | {"num_key_value_heads": 2, "initializer_range": 0.2}),
    "qwen2": ("Qwen2ForCausalLM", _SHAPE | {"num_key_value_heads": 2, "initializer_range": 0.2}),
    "gemma": ("GemmaForCausalLM", _SHAPE | {"num_key_value_heads": 2, "head_dim": 8}),
    "gpt2": ("GPT2LMHeadModel", {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}),
    "t5": ("T5ForConditionalGeneration", _T5_SHAPE),
    "mt5": ("MT5ForConditionalGeneration", _T5_SHAPE),
    "umt5": ("UMT5ForConditionalGeneration", _T5_SHAPE),
    "mpnet": ("MPNetModel", _ENCODER_SHAPE),
    "bert": ("BertModel", _ENCODER_SHAPE),
    "xlm-roberta": ("XLMRobertaModel", _ENCODER_SHAPE),
}


def save_tiny_model(directory, architecture, dtype=torch.float32):
    """Save a seeded model with a character-level tokenizer, and return the transformers model."""
    class_name, shape = _ARCHITECTURES[architecture]
    model_class = getattr(transformers, class_name)
    tokens = {"vocab_size": len(VOCABULARY), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**shape, **tokens)).to(dtype).eval()
    model.save_pretrained(directory)
    tokenizer = Tokenizer(models.WordLevel(VOCABULARY, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>"])
    template = "<s> $A" if architecture in ("llama", "qwen2", "gemma", "gpt2") else "<s> $A </s>"
    tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    tokenizer.save(str(directory / "tokenizer.json"))
    write_json_files(directory, {"tokenizer_config.json": {"eos_token": "</s>", "unk_token": "<unk>"}})
    return model


def encode_characters(text):
    """Return the batch of token ids that a tiny encoder receives for ``text``."""
    return torch.tensor([[0, *(VOCABULARY[character] for character in text), 2]])


def write_json_files(directory, contents):
    for filename, value in contents.items():
        (directory / filename).parent.mkdir(parents=True, exist_ok=True)
        (directory / filename).write_text(json.dumps(value))


def open_scorer(name, **spec_changes):
    spec = FACTORY.resolve_spec(ModelConfig(str(name), precision="float32"), "scorer")
    return FACTORY.open_backend(replace(spec, **spec_changes))


def open_transformers_scorer(name):
    """Open a scorer on the engine that other architectures and GPUs use."""
    backend = open_scorer(name)
    model = transformers_engine.load_model(backend._checkpoint, "float32", CPU, "scorer")
    backend._scoring_engine = backend._generation_engine = transformers_engine.TransformersEngine(model)
    return backend


def open_embedder(name, **spec_changes):
    spec = FACTORY.resolve_spec(ModelConfig(str(name)), "embedder")
    return FACTORY.open_backend(replace(spec, **spec_changes))


def build_score_request(text, answers=("yes", "no")):
    message = Message(("Is this review positive?\ntext: ", text, "\nAnswer now."))
    return ScoreRequest(message, answers, return_hidden_state=True)


def collect_results(method, inputs, **options):
    """Call a backend method, check that it delivers each result once, and return them in input order."""
    delivered = []
    method(inputs, lambda index, result: delivered.append((index, result)), **options)
    delivered.sort(key=lambda pair: pair[0])
    assert [index for index, _ in delivered] == list(range(len(inputs)))
    return [result for _, result in delivered]
