"""The way into an evaluation. The models, scikit-learn and the user's metrics all run in the builder's child."""

from coldchain import builder
from coldchain.config.evaluation import EvaluationJob, Measured
from coldchain.config.job import Machine


def measure_isolated(job: EvaluationJob, machine: Machine) -> Measured:
    measured: Measured = builder.call_isolated(machine, measure, job, machine, what=f"Evaluating {job.candidate.uri}")
    return measured


def measure(job: EvaluationJob, machine: Machine) -> Measured:
    from coldchain.compiler import evaluation

    return evaluation.measure(job, machine)
