"""Coverage and width of the intervals of ``prefer count``, in a seeded simulation.

    python -m benchmarks.counts [DIRECTORY]

DIRECTORY holds one CSV file per data set, with the true ``label`` and the ``probability_*`` columns of
``prefer predict --proba``. Each is resampled with replacement into a population, from which checked rows are
drawn without replacement. Without DIRECTORY, the predictions are simulated.
"""

import argparse
from pathlib import Path

import numpy as np

from prefer.counting.intervals import compute_scores, estimate_counts, round_estimate

POPULATION_SIZE = 5000
SAMPLE_SIZES = (50, 100, 300)
Z_SQUARED = 1.959964**2
SIMULATED_PRIORS = ((0.5, 0.5), (0.9, 0.1), (0.4, 0.35, 0.25), (0.5, 0.3, 0.14, 0.05, 0.01))


def simulate_population(priors, accuracy, generator):
    """Return true indicators, calibrated probabilities and decisions with at least ``accuracy``."""
    identity = np.eye(len(priors), dtype=bool)
    indicators = identity[generator.choice(len(priors), POPULATION_SIZE, p=priors)]
    noise = generator.normal(size=indicators.shape)
    for separation in np.arange(0.1, 8, 0.02):
        likelihoods = np.exp(separation * (separation * indicators + noise))
        decisions = identity[likelihoods.argmax(axis=1)]
        if (decisions & indicators).sum() >= accuracy * POPULATION_SIZE:
            break
    posteriors = likelihoods * priors
    return indicators, posteriors / posteriors.sum(axis=1, keepdims=True), decisions


def load_population(path, generator):
    """Resample a file of predictions. Decisions are its ``prediction`` column, or else the argmax."""
    import pandas as pd

    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    frame = frame.iloc[generator.integers(len(frame), size=POPULATION_SIZE)]
    columns = frame.filter(regex="^probability_")
    classes = np.array([name.removeprefix("probability_") for name in columns])
    probabilities = columns.replace("", "nan").to_numpy(float)
    labels = frame["prediction"] if "prediction" in frame else classes[probabilities.argmax(axis=1)]
    return np.array(frame["label"])[:, None] == classes, probabilities, np.array(labels)[:, None] == classes


def measure_intervals(indicators, scores, sample_size, trial_count, generator):
    """Return each class's coverage and mean width, and the mean width of Wilson's interval."""
    true_counts, score_sums, results = indicators.sum(axis=0), scores.sum(axis=0), []
    critical_value = Z_SQUARED * (POPULATION_SIZE - sample_size) / (POPULATION_SIZE - 1)
    for _ in range(trial_count):
        indices = generator.choice(POPULATION_SIZE, sample_size, replace=False)
        counts = indicators[indices].sum(axis=0)
        estimate = estimate_counts(indicators[indices], scores[indices], score_sums, POPULATION_SIZE)
        _, low, high = round_estimate(estimate, POPULATION_SIZE, counts)
        root = np.sqrt(critical_value**2 + 4 * critical_value * counts * (1 - counts / sample_size))
        wilson_width = POPULATION_SIZE * root / (sample_size + critical_value)
        results.append([(low <= true_counts) & (true_counts <= high), high - low, wilson_width])
    return np.mean(results, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--hard", action="store_true", help="replace the probabilities with the decisions")
    arguments, generator = parser.parse_args(), np.random.default_rng(0)
    if arguments.directory:
        paths = sorted(arguments.directory.glob("*.csv"))
        populations = {path.stem: load_population(path, generator) for path in paths}
    else:
        populations = {
            "/".join(map(str, priors)) + f" at {accuracy}": simulate_population(priors, accuracy, generator)
            for priors in SIMULATED_PRIORS
            for accuracy in (0.5, 0.9)
        }
    print(
        "| Set | Accuracy | Rarest class | Checked | Mean coverage | Lowest coverage "
        "| Width / checked rows alone | Width / Wilson |\n" + "| --- " * 8 + "|"
    )
    for name, (indicators, probabilities, decisions) in populations.items():
        scores = compute_scores(decisions if arguments.hard else probabilities, decisions)
        for sample_size in SAMPLE_SIZES:
            # The same seed gives both estimators the same samples.
            (coverage, width, wilson_width), (_, baseline_width, _) = (
                measure_intervals(
                    indicators, values, sample_size, arguments.trials, np.random.default_rng(sample_size)
                )
                for values in (scores, np.zeros_like(scores))
            )
            print(
                f"| {name} | {(indicators & decisions).sum() / POPULATION_SIZE:.2f} "
                f"| {indicators.mean(axis=0).min():.1%} | {sample_size} | {coverage.mean():.1%} "
                f"| {coverage.min():.1%} | {width.sum() / baseline_width.sum():.2f} "
                f"| {width.sum() / wilson_width.sum():.2f} |"
            )


if __name__ == "__main__":
    main()
