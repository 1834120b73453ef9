"""Zero-shot labelling, label error detection and label corrections."""
