"""Published adaptation baselines and controls."""
