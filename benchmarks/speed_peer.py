"""The speed benchmark's peer: a whole command that labels a CSV file with one prompt on plain transformers.

python -m benchmarks.speed_peer MODEL TASK.json INPUT.csv OUTPUT.csv
"""

import csv
import json
import sys
from itertools import batched
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

BATCH_SIZE = 16


def classify_prompts(model_name: str, prompts: list[str], labels: list[str]) -> list[str]:
    """Run float32 batches sorted by token count, with one decoder step for the labels' first tokens."""
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    model = AutoModelForSeq2SeqLM.from_pretrained(model_name, dtype=torch.float32).eval()
    first_tokens = [tokens[0] for tokens in tokenizer(labels).input_ids]
    token_ids = tokenizer(prompts, truncation=True).input_ids
    order = sorted(range(len(prompts)), key=lambda index: len(token_ids[index]))
    predictions = [""] * len(prompts)
    for indices in batched(order, BATCH_SIZE, strict=False):
        batch = tokenizer.pad({"input_ids": [token_ids[index] for index in indices]}, return_tensors="pt")
        start_tokens = torch.full((len(indices), 1), model.config.decoder_start_token_id)
        with torch.inference_mode():
            logits = model(**batch, decoder_input_ids=start_tokens).logits[:, 0, first_tokens]
        for index, class_index in zip(indices, logits.argmax(dim=1).tolist(), strict=True):
            predictions[index] = labels[class_index]
    return predictions


def main(model_name: str, task_path: str, input_path: str, output_path: str) -> None:
    """Label the rows of ``input_path`` with the product's initial prompt."""
    task = json.loads(Path(task_path).read_text(encoding="utf-8"))
    with Path(input_path).open(newline="", encoding="utf-8-sig") as file:
        rows = [[record[field] for field in task["inputs"]] for record in csv.DictReader(file)]
    suffix = f"\n\n{task['instruction']}\nOPTIONS:" + "".join(f"\n- {label}" for label in task["labels"])
    prompts = [
        "\n".join(f"{field.capitalize()}: {text}" for field, text in zip(task["inputs"], row, strict=True))
        + suffix
        for row in rows
    ]
    predictions = classify_prompts(model_name, prompts, task["labels"])
    with Path(output_path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([*row, label] for row, label in zip(rows, predictions, strict=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
