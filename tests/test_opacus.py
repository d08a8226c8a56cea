"""Training with Opacus on the ledger: what it is charged, and what stops it."""

import numpy as np
import pytest

import noisewall
from noisewall import BudgetError, InputError, models
from noisewall.privacy.ledger import Ledger
from test_docs import blocks

torch, opacus = pytest.importorskip("torch"), pytest.importorskip("opacus")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPEC = {
    "name": "net",
    "privacy": {"epsilon": 6, "delta": 1e-6, "limit": 8, "neighbors": "add-remove"},
}


class Network:
    def __init__(self, rows=1000, **options):
        torch.manual_seed(0)
        self.X = torch.rand(rows, 2) * 2 - 1
        self.y = (self.X[:, 0] > self.X[:, 1]).long()
        data = torch.utils.data.TensorDataset(self.X, self.y)
        self.shuffled = torch.utils.data.DataLoader(data, max(rows // 10, 1), shuffle=True)
        layers = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
        self.engine = opacus.PrivacyEngine(accountant="rdp")
        self.model, self.optimizer, self.loader = self.engine.make_private(
            module=layers,
            optimizer=torch.optim.SGD(layers.parameters(), lr=0.5),
            data_loader=self.shuffled,
            **{"noise_multiplier": 1.5, "max_grad_norm": 1.0} | options,
        )

    def paid(self, **terms):
        return models.OpacusTraining(
            self.optimizer, self.loader, **{"steps": 60, "spec": SPEC} | terms
        )

    def step(self, batch):
        self.optimizer.zero_grad()
        torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1]).backward()
        self.optimizer.step()

    @property
    def weights(self):
        return torch.cat([own.detach().ravel() for own in self.model.parameters()])


def test_a_training_is_charged_first_and_no_less_than_opacus_reports():
    from opacus.accountants.analysis.rdp import compute_rdp

    net = Network()
    training = net.paid()
    [(account, [charge])] = Ledger.at(None).accounts()
    for batch in training:
        net.step(batch)
    with torch.no_grad():
        assert (net.model(net.X).argmax(1) == net.y).float().mean() > 0.85
    [(noise, rate, steps)], order = net.engine.accountant.history, account.terms.order
    theirs = compute_rdp(q=rate, noise_multiplier=noise, steps=steps, orders=order)
    assert steps == 60 and theirs <= charge.guarantee.loss.rho_at(order) * order < 1.15 * theirs
    assert training.privacy_["accountant"]["epsilon"] >= 0.99 * net.engine.get_epsilon(1e-6)
    assert "floating-point" in training.privacy_["noise"] and training.left == 0

    before = net.weights
    with pytest.raises(BudgetError, match="were paid for are taken"):
        net.step(next(iter(net.loader)))
    assert torch.equal(before, net.weights) and len(Ledger.at(None).accounts()[0][1]) == 1


def test_its_batches_are_poisson_samples_that_no_seed_repeats():
    drawn = []
    for net in (Network(rows=10), Network(rows=10)):
        drawn.append([])
        for batch in net.paid(steps=100, spec=None, account="tiny", rho=100):
            drawn[-1].append(len(batch[0]))
            net.step(batch)
        assert 0 in drawn[-1] and max(drawn[-1]) > 1 and 0.4 < np.mean(drawn[-1]) < 1.8
    assert drawn[0] != drawn[1]


@pytest.mark.parametrize(
    ("options", "terms", "message"),
    [
        ({"poisson_sampling": False}, {}, "not Poisson samples"),
        ({"noise_multiplier": 0}, {}, "noise_multiplier"),
        ({}, {"steps": 10_000}, r"Take at most \d+ steps"),
        ({}, {"spec": None, "account": "net", "epsilon": 5}, "no pure epsilon"),
        ({}, {"spec": SPEC | {"data": {"id": "person"}}}, "single rows"),
    ],
)
def test_what_cannot_be_priced_or_afforded_costs_nothing(options, terms, message):
    with pytest.raises(InputError, match=f"(?s){message}.*No budget was spent"):
        Network(**options).paid(**terms)
    assert not noisewall.ledger()["accounts"]


def test_the_limit_refuses_a_further_training():
    net = Network()
    with pytest.raises(BudgetError):
        for _ in range(10):
            net.paid()
    with pytest.raises(InputError, match="the optimizer is a SGD"):
        models.OpacusTraining(net.optimizer.original_optimizer, net.loader, steps=1, spec=SPEC)


def test_a_step_that_is_not_the_one_paid_for_changes_nothing():
    net = Network()
    training, before = net.paid(), net.weights
    with pytest.raises(InputError, match="one new Poisson sample"):
        net.step(next(iter(net.shuffled)))
    batch = next(training)
    with pytest.raises(InputError, match="had no step"):
        next(training)
    net.optimizer.noise_multiplier = 1.4
    with pytest.raises(BudgetError, match="noise is lower"):
        net.step(batch)
    assert torch.equal(before, net.weights)
    net.optimizer.noise_multiplier = 1.5
    net.step(batch)
    with pytest.raises(InputError, match="one new Poisson sample"):
        net.step(batch)


def test_a_batch_counts_once_and_a_row_that_is_no_number_spoils_nothing():
    net = Network()
    net.X[::2] = torch.nan
    training = net.paid()
    net.step(next(training))
    assert net.weights.isfinite().all()
    net.optimizer.signal_skip_step(True)
    net.step(next(training))
    with pytest.raises(InputError, match="one new Poisson sample"):
        net.step(next(training))


def test_layers_are_not_clipped_to_more_than_the_noise_hides():
    net = Network(clipping="per_layer", max_grad_norm=[1.0, 0.3, 0.7, 0.1])
    training = net.paid()
    net.step(next(training))
    net.optimizer.max_grad_norm *= 0.99
    with pytest.raises(BudgetError, match="clipped to more"):
        net.step(next(training))


def test_no_seed_gives_the_noise():
    (net := Network()).paid()
    seeded = torch.Generator().manual_seed(net.optimizer.generator.initial_seed())
    noise, guess = (torch.randn(9999, generator=own) for own in (net.optimizer.generator, seeded))
    assert (noise != guess).all() and 0.9 < noise.std() < 1.1


def test_the_example_in_the_docs():
    exec(blocks("docs/opacus.md", "python")[0], found := {})
    assert found["training"].left == 0
