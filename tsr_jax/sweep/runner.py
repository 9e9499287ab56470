"""Trains a sweep's runs in turn, in one process, so that they share imports and compilation."""

import logging

import tsr_jax
from tsr_jax.config import Config
from tsr_jax.errors import UserError
from tsr_jax.evaluate.adversarial import Attack, evaluate_attack
from tsr_jax.evaluate.splitting import load_evaluation_dataset
from tsr_jax.runtime import hosts
from tsr_jax.storage.runs import read_run
from tsr_jax.sweep import summary
from tsr_jax.sweep.plan import Sweep
from tsr_jax.train import start_devices, train
from tsr_jax.training.setup import create_setup

log = logging.getLogger("tsr_jax")


def run_sweep(sweep: Sweep) -> summary.Results:
    """Finish each run, and save the tables and the plot. Only the primary host gets results."""
    planned = [(title, run) for title, runs in sweep.variations.items() for run in runs]
    start_devices(planned[0][1])  # before trying the user's code starts JAX
    for first, *_ in sweep.variations.values():
        if not (setup := create_setup(first)).may_resume_fine_tuning():
            setup.verify()
        if sweep.attack and first.model.task != "classify":
            raise UserError(f"attack is for classifiers, and not for --task={first.model.task}.")
    results: summary.Results = {title: {} for title in sweep.variations}
    for number, (title, config) in enumerate(planned, start=1):
        seed = config.training.seed
        log.info("Run %d of %d: %s, seed %d", number, len(planned), title, seed)
        workdir = train(config)
        if hosts.is_primary():
            results[title][seed] = summary.extract_metrics(read_run(workdir), test=sweep.test)
            if sweep.attack:
                results[title][seed] |= _score_attack(config, sweep.attack, sweep.test)
    if not hosts.is_primary():
        return {}
    summary.save_results(results, sweep.workdir)
    log.info("The tables and the plot are in %s", sweep.workdir)
    return results


def _score_attack(config: Config, attack: Attack, test: bool) -> dict[str, float]:
    """Empty if the data lacks the split."""
    classifier = tsr_jax.load(config.run.workdir, network=config.model.network)
    name = "test" if test else "validation"
    if (split := load_evaluation_dataset(classifier, config.data).splits.get(name)) is None:
        return {}
    return {f"{name}_attack_accuracy": evaluate_attack(classifier, split, attack).accuracy}
