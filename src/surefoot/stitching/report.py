"""The text report of a stitch."""

from surefoot.common.storage import Record
from surefoot.stitching.scoring import StitchScorer


def format_findings(evidence: Record, scorer: StitchScorer) -> list[str]:
    """Return the report's lines, from the numeric entries of a stitched policy's `evidence`."""
    measure = "the fraction of matching actions" if scorer.is_discrete else "the worst output's R^2"
    lines = [f"On held-out anchors, against the controller's original encoder (agreement is {measure}):"]
    for trial in evidence["trials"]:
        name = trial["map"]
        if trial["frames"] < evidence["trials"][0]["frames"]:
            name += " on the whole stack"
        agreement = max(trial["agreement"], 0)
        lines.append(f"  {name:<24} agreement {agreement:6.1%}   cosine similarity {trial['cosine']:5.2f}")

    source_dim, target_dim = evidence["widths"]
    sharing = f", for each of {evidence['frames']} frames" if evidence["frames"] > 1 else ""
    lines.append(
        f"Selected {evidence['map']}, from {source_dim} to {target_dim} dimensions{sharing}, "
        f"fitted on {evidence['anchors']:,} anchors."
    )
    if any(evidence["cuts"]):
        encoder_cut, controller_cut = (cut or "its own latent" for cut in evidence["cuts"])
        lines.append(f"Cut at {encoder_cut} and at {controller_cut}, for the output {evidence['output']}.")
    if not scorer.is_informative:
        lines.append(
            "This stitch may be poor: the anchors are too few or too similar to score it. Provide more."
        )
    elif evidence["poor"]:
        lines.append(
            f"This stitch is poor: its agreement is below {scorer.min_agreement:.0%}. Check that the anchors "
            "are paired, provide more and more varied ones, or try another map or cut."
        )
    return lines
