"""Figures from the literature, which the report shows beside a study's own."""

UCI_HEADER = ["MC dropout (a)", "Concrete (b)", "Ensembles (b)", "Best (b)"]
UCI_SOURCES = (
    "Published, with other networks and protocols: (a) tuned MC dropout, from "
    "github.com/yaringal/DropoutUncertaintyExps; (b) as quoted in table 1 of arXiv 2405.09536."
)
# Mean test figures on the published splits, as their sources print them, in the header's order.
UCI = {
    "nll": {
        "boston": ("2.40", "2.72", "2.41", "2.35"),
        "concrete": ("2.93", "3.51", "3.06", "2.83"),
        "energy": ("1.21", "2.30", "1.38", "0.53"),
        "kin8nm": ("-1.14", "-0.65", "-1.20", "-1.24"),
        "naval": ("-4.45", "-5.87", "-5.63", "-5.87"),
        "power": ("2.80", "2.75", "2.79", "2.60"),
        "protein": ("2.87", "2.81", "2.83", "2.63"),
        "wine": ("0.93", "1.70", "0.94", "0.89"),
        "yacht": ("1.25", "1.75", "1.18", "0.16"),
    },
    "rmse": {
        "boston": ("2.90", "2.65", "3.28", ""),
        "concrete": ("4.82", "4.46", "6.03", ""),
        "energy": ("0.54", "0.46", "2.09", ""),
        "kin8nm": ("0.08", "0.07", "0.09", ""),
        "naval": ("0.00", "0.00", "0.00", ""),
        "power": ("4.01", "3.70", "4.11", ""),
        "protein": ("4.27", "3.85", "4.71", ""),
        "wine": ("0.62", "0.62", "0.64", ""),
        "yacht": ("0.67", "0.57", "1.58", ""),
    },
}

# Test mIoU in percent with a DenseNet, by rate rule and inference (Gal, Hron, Kendall 2017).
CAMVID = {
    ("off", "mean"): "65.8",
    ("fixed", "mean"): "67.1",
    ("fixed", "mc"): "67.2",
    ("elbo", "mean"): "67.2",
    ("elbo", "mc"): "67.4",
}
CAMVID_MODEL, CAMVID_SIZE = "densenet103", [480, 360]
CAMVID_LEAST_STEPS = 50_000  # About half of FC-DenseNet's 750 epochs.
CAMVID_SOURCE = (
    "Published: Gal, Hron and Kendall (2017), with a DenseNet trained from scratch at full size."
)
