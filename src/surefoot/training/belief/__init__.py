"""Training of belief encoders, which infer a dynamics context from transitions."""
