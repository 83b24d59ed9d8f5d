"""Run a study on a DataFrame, and predict with the model that it recommends.

The study compares learned rates with a search, with no dropout and with simpler models. It prints
its leaderboard, and writes a report to runs/wine/report/index.html.
"""

from sklearn.datasets import load_wine

from study import load_model, load_verdicts, run_study

wine = load_wine(as_frame=True)
table = wine.data.assign(cultivar=wine.target.map({0: "first", 1: "second", 2: "third"}))
new_wines = table.sample(5, random_state=0)  # The study never sees these.

settings = {
    "table": table.drop(new_wines.index),
    "target": "cultivar",
    # These three keep the example short. Leave them out for a real study.
    "seeds": 3,
    "search": {"trials": 5},
    "train": {"steps": 500},
}
results = run_study(settings, out="runs/wine")  # A row for each method, seed and kind of inference.

with_sampling = results[results.inference == "mc"]
print(with_sampling.groupby("method")[["nll", "accuracy"]].mean().sort_values("nll").round(3))
print("Recommended:", load_verdicts("runs/wine").recommended.item())

predictions = load_model("runs/wine").predict(new_wines)
print(
    predictions.filter(regex="prediction|probability").join(new_wines.cultivar).round(3).to_string()
)
