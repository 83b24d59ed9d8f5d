"""Tables of pure noise, each with one way in which a careless split would seem to learn.

Each function takes a random generator and returns a table. A column `origin`, which is not saved,
marks the rows that must stay on one side of a split.
"""

import pandas as pd


def noise(generator, rows, columns=4, classes=True):
    frame = pd.DataFrame(generator.normal(size=(rows, columns)).round(4)).add_prefix("x")
    if classes:
        return frame.assign(target=generator.choice(["no", "yes"], rows))
    return frame.assign(target=generator.normal(size=rows).round(4))


def repeated(generator, frame, jitter=0.0, times=(3, 9)):
    frame = frame.assign(origin=frame.index)
    frame = frame.loc[frame.index.repeat(generator.integers(*times, len(frame)))]
    inputs = frame.filter(regex="^x").columns
    frame[inputs] += (jitter * generator.normal(size=frame[inputs].shape)).round(4)
    return frame.sample(frac=1, random_state=generator).reset_index(drop=True)


def copies(generator):
    return repeated(generator, noise(generator, 100, generator.integers(2, 9)))


def near_copies(generator):
    frame = noise(generator, 100, generator.integers(5, 13), classes=False)
    return repeated(generator, frame, jitter=generator.uniform(0.005, 0.03))


def copies_with_new_numbers_and_dates(generator):
    frame = repeated(generator, noise(generator, 100))
    days = pd.to_timedelta(generator.integers(0, 900, len(frame)), "D")
    return frame.assign(ticket=frame.index + 7001, saved=pd.Timestamp("2021-01-01") + days)


def edited_copies(generator):
    frame = repeated(generator, noise(generator, 100, columns=6))
    frame["x1"] = frame.x1.mask(generator.random(len(frame)) < 0.5)
    return frame.assign(x6=generator.normal(size=len(frame)), visit=frame.index % 3)


def copies_of_answers(generator):
    answers = pd.DataFrame(generator.choice(["y", "n"], (100, 16))).add_prefix("q")
    return repeated(generator, answers.assign(target=generator.choice(["a", "b"], 100)))


def subjects(generator):
    frame = repeated(generator, noise(generator, 50), jitter=1.0, times=(6, 14))
    return frame.assign(patient_id=frame.origin.map("P{:03}".format))


def subjects_of_two_rows(generator):
    frame = repeated(generator, noise(generator, 250, columns=20), jitter=0.5, times=(1, 4))
    return frame.assign(UserID=frame.origin * 37 + 1000)


def renamed_target(generator):
    frame = noise(generator, 300)
    return frame.assign(status=frame.target.map({"no": "open", "yes": "closed"}))


def rescaled_target(generator):
    frame = noise(generator, 300, classes=False)
    return frame.assign(percent=(generator.choice([-100, 100]) * frame.target + 1).round())


def running_number(generator):
    frame = noise(generator, 300).sort_values("target", ignore_index=True)
    return frame.assign(ticket=frame.index + generator.integers(100, 9000))


def random_walk(generator):
    frame = noise(generator, 400, columns=2)
    walk = generator.normal(size=400).cumsum().round(3)
    return frame.assign(date=pd.date_range("2022-01-01", periods=400), target=walk)


GROUPED = [
    copies,
    near_copies,
    copies_with_new_numbers_and_dates,
    edited_copies,
    copies_of_answers,
    subjects,
    subjects_of_two_rows,
]
ALL = [*GROUPED, renamed_target, rescaled_target, running_number, random_walk]


def save(frame, path):
    frame.drop(columns="origin", errors="ignore").to_csv(path, index=False)
    return {"table": str(path), "target": "target"}
