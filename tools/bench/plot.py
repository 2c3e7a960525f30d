"""Draws each contestant's share of a copy's speed against the width of a row."""

from pathlib import Path

from cases import RMS_NORM, Case

ELEMENTS = 1 << 26  # 256 MB in and out, at every width
WIDTHS = (64, 128, 512, 1536, 4096, 4099, 7168, 16384, 32768, 65536, 131072)
SWEEP = [Case(RMS_NORM, ELEMENTS // cols, cols, "bf16") for cols in WIDTHS]
LABELS = {"kernjit": "kernjit", "compiled": "torch.compile", "liger": "Liger", "eager": "eager PyTorch"}


def draw(times_by_width: list[dict[str, float]], gpu: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, label in LABELS.items():
        shares = [
            100 * times["copy"] / times[name] if name in times else float("nan") for times in times_by_width
        ]
        axes.plot(
            list(map(str, WIDTHS)), shares, marker="o", label=label, linewidth=3 if name == "kernjit" else 1.5
        )
    axes.set(
        title=f"RMSNorm in bf16 over 256 MB, {gpu}",
        xlabel="columns",
        ylabel="% of a copy's speed",
        ylim=(0, 105),
    )
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)
