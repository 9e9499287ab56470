"""Inference with trained models: classification, detection, text reading and few-shot learning."""
