"""Training with Opacus, paid for from the ledger. Opacus draws the noise, and this meters it."""

import math
import os
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from noisewall.accounting.statement import above
from noisewall.errors import ArgumentError, BudgetError, before_the_charge, from_extra
from noisewall.io.specs import SpecSource
from noisewall.models.pricing import Schedule
from noisewall.models.terms import Access, TrainingTerms, access_under
from noisewall.privacy.budget import Budget, Neighbors, exact
from noisewall.privacy.mechanisms.external import charge_in_full
from noisewall.spec.options import number_within, whole_within

_LOTS = 2**24  # A sample compares the rate with one of so many numbers of single precision.
_TWISTER = slice(24, 24 + 8 * 624)  # the words in the state of PyTorch's generator for the CPU
_REPORTED_DELTA = 1e-6
_NOISE = "floating-point Gaussian, drawn by Opacus"


class OpacusTraining:
    """The batches of a training with Opacus, whose steps are charged before the first is taken.

    Loop over it in place of the data loader, and take exactly one step for each batch. The noise
    is Opacus's own. It is drawn in floating point, unlike all other noise of noisewall.

    Args:
        optimizer: The optimizer that `PrivacyEngine.make_private` returned.
        loader: The data loader that it returned, which must take Poisson samples.
        steps: The number of steps to pay for.
        epsilon: With `delta`, the most that the training may cost. It is charged what it does cost.
        delta: The delta of `epsilon`.
        rho: The most that it may cost in zCDP, in which sampling earns nothing.
        neighbors: "replace" (the default), or "add-remove", for which Opacus states its figures.
        account: The name of the data set's account in the ledger.
        spec: A path or a dict, in place of `account`. Its name, limit and neighbours apply, and its
            budget is the default.
        ledger: The ledger's file. By default it is the one in your data directory.
        analyst: The analyst whose allowance also pays.

    Attributes:
        privacy_: The guarantee, with the epsilon after sampling under `accountant`.
        left: The number of steps that may still be taken.

    Raises:
        InputError: The batches are no Poisson samples, or the steps cost more than the budget.
            During the training, also a step that was not taken on the last batch alone.
        BudgetError: The ledger refuses the charge, or a step is taken that was not paid for.
    """

    def __init__(
        self,
        optimizer: Any,
        loader: Any,
        *,
        steps: int,
        epsilon: float | None = None,
        delta: float | None = None,
        rho: float | None = None,
        neighbors: Neighbors | None = None,
        account: str | None = None,
        spec: SpecSource | None = None,
        ledger: str | Path | None = None,
        analyst: str | None = None,
    ) -> None:
        terms = TrainingTerms(
            epsilon=epsilon,
            delta=delta,
            rho=rho,
            neighbors=neighbors,
            account=account,
            spec=spec,
            ledger=ledger,
            analyst=analyst,
        )
        with before_the_charge():
            _check_parts(optimizer, loader)
            access, self.left = access_under(terms), whole_within("steps", steps, 1, 10**7)
            if access.spec.data.id:
                raise ArgumentError(
                    "Opacus protects single rows, and the spec has an id.\n"
                    "Give each person one row, and remove it."
                )
            self._multiplier = number_within(
                "noise_multiplier", optimizer.noise_multiplier, 0.01, 1e6
            )
            self._rate = number_within(
                "the sampling rate", loader.batch_sampler.sample_rate, 1e-9, 1
            )
            schedule = Schedule(
                min(Fraction(math.floor(self._rate * _LOTS) + 1, _LOTS), Fraction(1)), self.left
            )
            size = 2 if access.budget.neighbors == "replace" else 1
            step = Budget(
                "rho", size**2 / (2 * Fraction(self._multiplier) ** 2), access.budget.neighbors
            )
            at = _check_within(terms, access, schedule, step)
            charge_in_full(access.request, price := schedule.price(step), "training with Opacus")
        self.privacy_ = access.statement(price) | {
            "accountant": {"epsilon": above(schedule.epsilon(step, at)), "delta": float(at)},
            "sampling_rate": float(schedule.rate),
            "steps": self.left,
            "noise": _NOISE,
        }
        self._optimizer, self._size = optimizer, -1
        self._batches = self._sampled(loader, self.left)
        # Opacus works out the norm of all layers in single precision, perhaps too low.
        optimizer.max_grad_norm = max(optimizer.max_grad_norm, _norm_of_layers(optimizer))
        optimizer.clip_and_accumulate = self._step
        # A script's torch.manual_seed would give the noise away.
        if not optimizer.secure_mode or optimizer.generator is None:
            optimizer.generator = _unseeded(optimizer.params[0].device)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        """Return the next batch. A loop that was left early goes on where it was."""
        if self._size >= 0:
            raise ArgumentError(
                "the last batch had no step, so records could decide which batches count.\n"
                "Take one step for each, even an empty one. Evaluate on another loader."
            )
        batch, self._size = next(self._batches)
        return batch

    def _sampled(self, loader: Any, steps: int) -> Iterator[tuple[Any, int]]:
        """Yield each batch with its size, from a copy of the sampler that nobody can change."""
        from torch.utils.data import DataLoader

        given, sizes = loader.batch_sampler, deque[int]()
        is_secure = self._optimizer.secure_mode and given.generator is not None
        generator = given.generator if is_secure else _unseeded("cpu")
        sampler = type(given)(
            num_samples=given.num_samples, sample_rate=self._rate, generator=generator
        )

        def samples() -> Iterator[list[int]]:
            for indices in islice(chain.from_iterable(repeat(sampler)), steps):
                sizes.append(len(indices))
                yield indices

        kept = ("collate_fn", "num_workers", "pin_memory", "worker_init_fn")
        own = DataLoader(
            loader.dataset, batch_sampler=samples(), **{k: getattr(loader, k) for k in kept}
        )
        return ((batch, sizes.popleft()) for batch in own)

    def _step(self) -> None:
        optimizer = self._optimizer
        if not self.left:
            raise BudgetError(
                "all steps that were paid for are taken.\nMake a new training for more."
            )
        if not optimizer.noise_multiplier >= self._multiplier:
            raise BudgetError("the noise is lower than what was paid for.\nKeep noise_multiplier.")
        if _norm_of_layers(optimizer) > optimizer.max_grad_norm:
            raise BudgetError(
                "the layers are clipped to more than the noise is made for.\n"
                "Keep max_grad_norm, or use flat clipping with its scheduler."
            )
        if (
            optimizer.accumulated_iterations != 1
            or len(optimizer.grad_samples[0]) != self._size
            or any(own.summed_grad is not None for own in optimizer.params)
        ):
            raise ArgumentError(
                "this step is not on one new Poisson sample.\n"
                "Loop over the training itself, with one optimizer.zero_grad, one backward pass "
                "and one step for each batch."
            )
        self.left, self._size = self.left - 1, -1
        for own, gradients in zip(optimizer.params, optimizer.grad_samples, strict=True):
            own.grad_sample = gradients.nan_to_num(0, 0, 0)  # One NaN would show through any noise.
        type(optimizer).clip_and_accumulate(optimizer)


def _check_parts(optimizer: Any, loader: Any) -> None:
    from_extra("opacus", "opacus", "OpacusTraining")
    from opacus.optimizers import DPOptimizer, DPPerLayerOptimizer
    from opacus.utils.uniform_sampler import UniformWithReplacementSampler

    if type(optimizer) not in (DPOptimizer, DPPerLayerOptimizer):
        raise ArgumentError(
            f"the optimizer is a {type(optimizer).__name__}.\nGive the one that make_private "
            'returns, with clipping="flat" or "per_layer", on one device, and no ghost mode.'
        )
    if type(getattr(loader, "batch_sampler", None)) is not UniformWithReplacementSampler:
        raise ArgumentError(
            "the batches are not Poisson samples, and shuffled ones can lose far more.\n"
            "Give the loader that make_private returns, with poisson_sampling=True."
        )


def _check_within(
    terms: TrainingTerms, access: Access, schedule: Schedule, step: Budget
) -> Fraction:
    """Refuse steps that cost more than the budget, and return the delta at which to report them."""
    given = terms if terms.rho or terms.epsilon else access.spec.privacy
    delta = given.delta or (None if given.rho else access.spec.privacy.delta)
    if not (given.rho or delta):
        raise ArgumentError("Gaussian noise has no pure epsilon.\nGive delta too, or rho.")
    at, unit, most = (
        exact(delta or _REPORTED_DELTA),
        "rho" if given.rho else "epsilon",
        exact(given.rho or given.epsilon or 0),
    )

    def cost(steps: int) -> Fraction:
        own = Schedule(schedule.rate, steps)
        return own.price(step).loss.rho if given.rho else own.epsilon(step, at)

    if (whole := cost(schedule.steps)) > most:
        fitting = bisect_left(range(1, schedule.steps), True, key=lambda steps: cost(steps) > most)
        raise ArgumentError(
            f'{schedule.steps:,} steps cost {unit} = {above(whole):.4g} for "{step.neighbors}" '
            f"neighbours, and the budget is {float(most):g}.\n"
            f"Take at most {fitting:,} steps, or raise noise_multiplier."
        )
    return at


def _norm_of_layers(optimizer: Any) -> float:
    return math.hypot(*getattr(optimizer, "max_grad_norms", ()))


def _unseeded(device: Any) -> Any:
    import torch

    generator = torch.Generator(device)
    generator.seed()
    if generator.device.type == "cpu":  # It uses only 32 bits of a seed, which could be searched.
        state = generator.get_state()
        words = os.urandom(len(state[_TWISTER]))  # noqa: TID251
        state[_TWISTER] = torch.tensor([*words], dtype=torch.uint8)
        generator.set_state(state)
    return generator
