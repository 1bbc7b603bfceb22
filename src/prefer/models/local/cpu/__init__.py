"""Forward passes without padding or an import of transformers. The T5 engine also runs on CUDA."""
