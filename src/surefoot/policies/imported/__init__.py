"""Policies from other trainers: their ONNX network, between observation and action stages."""

MANIFEST_KEY = "imported"  # the entry of a saved policy's manifest that identifies an `ImportedPolicy`
