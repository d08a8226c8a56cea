"""One release or model from several holders: its sums, its noise, its masks and its refusals."""

import json
import math
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import noisewall
from noisewall import BudgetError, InputError, joint, models
from noisewall.errors import KernelError
from noisewall.joint import fitting, holding
from noisewall.joint.folder import JointFolder, alone
from noisewall.privacy import masks, vault
from noisewall.privacy.distributions import DiscreteGaussian
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.shares import Sharing
from noisewall.releases.measurements.store import Measurements
from support import LEVELS, accounts
from test_docs import blocks

HOLDERS = ["a", "b", "c"]


@pytest.fixture(autouse=True)
def fixed_secrets(monkeypatch):
    """Keys, noise and the run's name are real, but the same in every run of a test."""
    monkeypatch.setattr(vault.secrets, "token_bytes", np.random.default_rng(0).bytes)
    runs = (type("Name", (), {"hex": f"{number:032x}"}) for number in range(1, 100))
    monkeypatch.setattr("noisewall.joint.starting.uuid4", runs.__next__)


class Holders:
    """A study whose records are dealt to holders who have joined."""

    def __init__(self, study, name="shared", **options):
        self.study, self.home = study, study.folder / f"{name}-homes"
        self.folder = joint.start(study.write(), study.folder / name, holders=HOLDERS, **options)
        self.records = {own: study.records[n::3] for n, own in enumerate(HOLDERS)}
        for own in HOLDERS:
            joint.join(self.folder, own, ledger=self.ledger(own))

    def ledger(self, name):
        return self.home / name / "ledger"

    def measure(self, *names, **options):
        for name in names or HOLDERS:
            path = joint.measure(
                self.folder, name, self.records[name], ledger=self.ledger(name), **options
            )
        return path

    def release(self):
        return joint.release(self.folder, self.study.folder / "out", site=False)

    def charges(self, name):
        return [own for _, charges in Ledger.at(self.ledger(name)).accounts() for own in charges]

    def numbers(self, name):
        content = (self.folder / "messages" / f"{name}.message").read_bytes()
        return np.frombuffer(content.partition(b"\n")[2][:-32], "<u8")


@pytest.mark.parametrize("kind", ["histogram", "tables"])
def test_at_a_huge_budget_the_release_is_the_pooled_records(study, kind):
    holders = Holders(study.of_kind(kind), rho=1e6)
    holders.measure()
    release = holders.release()
    names = study.records.columns
    assert (
        release.microdata()
        .select(names)
        .cast(pl.String)
        .sort(names)
        .equals(study.records.cast(pl.String).sort(names))
    )
    privacy = release.privacy
    assert (privacy["rho"], privacy["joint"]) == (1e6, {"holders": 3, "colluders": 1})
    assert "against any 1 of them" in (release.path / "report.html").read_text("utf-8")
    for name in HOLDERS:
        assert accounts(holders.ledger(name))["study"]["spent_exactly"] == "1000000"
        assert [own.name for own in Path(f"{holders.ledger(name)}.keys").glob("*.secret")] == []


def all_values(folder):
    found = Measurements.completed(folder)
    return found, {part: found.read(part.depth, part.units) for part in found.parts}


def test_the_sum_has_the_noise_that_its_manifest_states(study):
    study.spec["attributes"]["group"]["to"] = 200
    study.spec["budget"] = {"levels": {"block": 1}, "queries": {"block": {"detailed": 1}}}
    holders = Holders(study)
    holders.measure()
    release = holders.release()
    found, noisy = all_values(release.path)
    exact = all_values(study.measure(rho=1e9))[1]
    errors = np.concatenate([noisy[part] - exact[part] for part in noisy])
    stated = found.plan.variance(found.plan.queries[-1][0])
    assert stated == pytest.approx(1 * 3 / 2 + 1 / 12) and len(errors) > 8000
    assert abs(errors.mean()) < 0.05 and errors.var() == pytest.approx(stated, rel=0.05)
    assert errors.var() != pytest.approx(1 + 1 / 12, rel=0.2)  # as if nobody colluded
    assert release.table("all", "total")["count"].item() == study.records.height
    assert noisewall.verify(release.path)["passed"]


def real_rho(share, shares, shift):
    """Return the largest Rényi divergence over its order, of a sum of shares from its shift."""
    points = np.arange(-(reach := 12 * shift + 150), reach + 1)
    own = -(points**2) / (2 * float(share))
    logs = own = own - special.logsumexp(own)
    for _ in range(shares - 1):
        table = np.full((len(own), len(logs) + len(own) - 1), -np.inf)
        for row, log in enumerate(own):
            table[row, row : row + len(logs)] = logs + log
        logs = special.logsumexp(table, axis=0)
    middle = slice(len(logs) // 2 - reach, len(logs) // 2 + reach)
    one, other = logs[middle], np.roll(logs, shift)[middle]
    return max(
        special.logsumexp(a * one + (1 - a) * other) / (a * (a - 1)) for a in (1.01, 1.5, 2, 4)
    )


@settings(max_examples=12)
@given(st.sampled_from(["1/10", "39/100", "1", "7/2", "30"]), st.integers(2, 5), st.integers(0, 1))
def test_the_honest_shares_cost_no_more_than_one_gaussian(variance, holders, colluders):
    noise, sharing = DiscreteGaussian(Fraction(variance)), Sharing(holders, colluders)
    scale = sharing.scale([noise])
    lost = real_rho(sharing.share(noise, scale).sigma_squared, sharing.honest, scale)
    assert scale % 2 and 0.999 < lost * 2 * noise.sigma_squared < 1 + 1e-8


def test_narrow_shares_would_cost_more_and_are_refused():
    noise = DiscreteGaussian(Fraction(39, 100))
    assert real_rho(noise.sigma_squared / 4, 4, 1) > 2 / (2 * noise.sigma_squared)
    with pytest.raises(KernelError, match="too narrow"):
        Sharing(5, 1).share(noise, 1)


def test_a_neighbour_moves_a_holders_exact_values_by_what_the_shares_hide(study, monkeypatch):
    """The loss follows from the inputs and the noise of each draw, as in record and replay."""
    draws, real = [], NoiseSource.noisy

    def noisy(source, exact, noise, label):
        draws[-1][label] = exact.copy(), noise
        return real(source, exact, noise, label)

    monkeypatch.setattr(NoiseSource, "noisy", noisy)
    for name, moved in (("one", False), ("other", True)):
        holders = Holders(study, name)
        far = {"region": "South", "town": "03", "block": "003", "adult": 0, "group": 4}
        near = {"region": "North", "town": "01", "block": "001", "adult": 1, "group": 1}
        own = holders.records["a"]
        changed = own[:1].with_columns(
            pl.lit(v, own[k].dtype).alias(k) for k, v in (far if moved else near).items()
        )
        holders.records["a"] = pl.concat([changed, own[1:]])
        draws.append({})
        holders.measure("a")
    one, other = draws
    assert {label: own[1] for label, own in one.items()} == {k: own[1] for k, own in other.items()}
    rho = sum(
        ((exact - other[label][0]) ** 2).sum() / (2 * 2 * noise.sigma_squared)
        for label, (exact, noise) in one.items()
    )
    assert 0.7 < rho <= holders.charges("a")[0].guarantee.loss.rho == 1


def looks_uniform(numbers):
    """Test each of the eight bytes, and the order of neighbouring numbers."""
    columns = numbers.view(np.uint8).reshape(-1, 8).T
    tests = [stats.chisquare(np.bincount(own, minlength=256)).pvalue for own in columns]
    tests.append(
        stats.binomtest(int((numbers[1::2] > numbers[:-1:2]).sum()), len(numbers) // 2).pvalue
    )
    return min(tests) > 1e-4


def test_every_incomplete_set_of_messages_is_uniform(study, monkeypatch):
    study.spec["attributes"]["group"]["to"] = 200
    holders = Holders(study)
    holders.measure()
    numbers = [holders.numbers(name) for name in HOLDERS]
    for size in (1, 2):
        assert all(looks_uniform(sum(some)) for some in combinations(numbers, size))
    assert looks_uniform(numbers[0] - numbers[1]) and not looks_uniform(sum(numbers))
    monkeypatch.setattr(masks.Masks, "masked", lambda _, values, __: values.ravel())
    unmasked = Holders(study, "unmasked")
    unmasked.measure("a")
    assert not looks_uniform(unmasked.numbers("a"))


def test_a_wrong_set_of_messages_is_refused_and_nothing_is_written(study, command):
    holders, other_run = Holders(study), Holders(study, "again")
    other_spec = Holders(study, "other", rho=2)
    holders.measure("a", "b")
    path, out = holders.folder / "messages" / "c.message", study.folder / "out"

    def refusal():
        code, printed, error = command("joint", "release", holders.folder, "--out", out)
        assert (code, printed) == (2, "") and not out.exists()
        return error

    assert "no message yet from: c" in refusal()
    whole = holders.measure("c").read_bytes()
    flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    for content, reason in (
        (flipped, "damaged"),
        (whole[:-8], "damaged"),
        (b"", "damaged"),
        (path.with_name("a.message").read_bytes(), "repeats the message of another holder"),
        (other_run.measure("c").read_bytes(), "another spec or another run"),
        (other_spec.measure("c").read_bytes(), "another spec or another run"),
    ):
        path.write_bytes(content)
        error = refusal()
        assert reason in error and "c.message" in error and "Have c run" in error
    assert holders.measure("c").read_bytes() == whole and len(holders.charges("c")) == 1
    assert command("joint", "release", holders.folder, "--out", out, "--no-site")[0] == 0


@pytest.mark.parametrize(
    "step",
    [
        (holding._InOrder, "write_part"),
        (masks.Holder, "conclude"),
        (Ledger, "finish"),
        (shutil, "copyfileobj"),
    ],
    ids=lambda own: own[1],
)
def test_a_killed_holder_sends_the_same_message_for_one_charge(study, step, monkeypatch):
    holders = Holders(study)

    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, killed)
        holders.measure("a")
    shutil.copytree(holders.home / "a", holders.home / "backup")
    first = holders.measure("a").read_bytes()
    shutil.rmtree(holders.home / "a")
    (holders.home / "backup").rename(holders.home / "a")
    assert holders.measure("a").read_bytes() == first
    assert [own.measured for own in holders.charges("a")] == [True]
    holders.measure("b", "c")
    assert holders.release().microdata().height == study.records.height


@pytest.mark.parametrize("change", ["records", "key"])
def test_the_same_noise_and_masks_never_serve_other_values(study, change, monkeypatch):
    holders = Holders(study)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(holding._InOrder, "write_part", lambda *_: 1 / 0)
        holders.measure("a")
    if change == "records":
        holders.records["a"] = holders.records["a"][1:]
    else:
        (holders.folder / "keys" / "b.json").unlink()
        joint.join(holders.folder, "b", ledger=holders.ledger("new"))
    with pytest.raises(InputError, match="have changed"):
        holders.measure("a")
    assert len(holders.charges("a")) == 1


def test_a_copy_of_a_ledger_sends_nothing_more(study):
    holders = Holders(study)
    shutil.copytree(holders.home / "a", holders.home / "backup")
    first = (path := holders.measure("a")).read_bytes()
    with pytest.raises(InputError, match="no charge for it"):
        joint.measure(holders.folder, "a", study.records, ledger=holders.ledger("backup"))
    assert path.read_bytes() == first and holders.charges("backup") == []
    path.unlink()
    joint.measure(holders.folder, "a", study.records, ledger=holders.ledger("backup"))
    with pytest.raises(InputError, match="sent from a copy"):
        holders.measure("a")


def test_a_lost_key_is_sent_again_and_a_new_one_costs_the_others_nothing(study):
    holders = Holders(study)
    holders.measure("a")
    key = (path := holders.folder / "keys" / "a.json").read_bytes()
    path.unlink()
    holders.measure("a")
    assert path.read_bytes() == key
    path.with_name("b.json").unlink()
    joint.join(holders.folder, "b", ledger=holders.ledger("new"))
    with pytest.raises(InputError, match="has changed since a sent"):
        holders.measure("c")
    assert holders.charges("c") == []


def test_a_holder_runs_once_at_a_time(study):
    holders = Holders(study)
    own = JointFolder.at(holders.folder).holder("a", holders.ledger("a"))
    with alone(own, holders.ledger("a")), pytest.raises(InputError, match="already running"):
        holders.measure("a")


@pytest.mark.parametrize(
    ("section", "change"),
    [("data", {"id": "who", "max_rows": 2}), ("privacy", {"neighbors": "add-remove"})],
)
def test_an_agreement_that_differs_from_its_plan_is_refused(study, section, change):
    folder = joint.start(study.write(), study.folder / "shared", holders=HOLDERS)
    content = json.loads((folder / "agreement.json").read_bytes())
    content["terms"][section] |= change
    (folder / "agreement.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="does not fit its agreement"):
        joint.join(folder, "a")


def test_later_statements_keep_the_terms_of_trust(study, command):
    holders = Holders(study)
    holders.measure()
    folder = holders.release().path
    assert "3 holders" in command("explain", folder)[1]
    assert command("explain", folder, "--tightest")[0] == 2
    study.spec["consistent_with"] = {"release": str(folder)}
    study.spec["attributes"]["added"] = [0, 1]
    data = study.records.with_columns(added=1)
    later = noisewall.release(study.write(), study.folder / "later", data=data, site=False).path
    assert "3 holders" in command("explain", later)[1]
    assert "3 holders" in (later / "report.html").read_text("utf-8")


def test_what_is_wrong_at_a_holder_costs_nothing(study):
    study.spec["privacy"]["limit"] = 1.5
    holders = Holders(study)
    folder, ledger, records = holders.folder, holders.ledger("a"), holders.records["a"]
    for call, message in (
        (lambda: joint.measure(folder, "A", records, ledger=ledger), 'Did you mean "a"'),
        (lambda: joint.measure(folder, "b", records, ledger=ledger), "not beside this ledger"),
        (lambda: joint.join(folder, "b", ledger=ledger), "with another ledger"),
        (lambda: joint.join(folder, "a", ledger=folder / "ledger"), "Keep the ledger elsewhere"),
        (lambda: joint.join(study.folder, "a"), "holds no joint run"),
        (lambda: holders.measure("a", expect="0000"), "not the expected one"),
        (
            lambda: joint.measure(folder, "a", records.with_columns(group=9), ledger=ledger),
            "outside 1..4",
        ),
    ):
        with pytest.raises(InputError, match=f"(?s){message}.*No budget was spent"):
            call()
    key, agreement = folder / "keys" / "c.json", folder / "agreement.json"
    for path, content, message in (
        (key, None, "no key yet from: c"),
        (key, key.read_text()[:-9], "damaged"),
        (
            agreement,
            agreement.read_text().replace('"colluders": 1', '"colluders": 0'),
            "another holder, spec or run",
        ),
    ):
        before = path.read_text()
        path.write_text(content) if content else path.unlink()
        with pytest.raises(InputError, match=message):
            holders.measure("a")
        path.write_text(before)
    assert not holders.charges("a")
    holders.measure("a", expect=joint.status(folder)["fingerprint"].upper())
    assert joint.status(folder)["waiting"] == ["b", "c"]
    second = joint.start(study.write(), study.folder / "second", holders=HOLDERS)
    with pytest.raises(BudgetError):
        joint.join(second, "a", ledger=ledger)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"holders": ["a"]}, "from 2 to 100"),
        ({}, {"holders": ["a", "A"]}, "different names"),
        ({}, {"holders": ["a", "../b"]}, "name of a file"),
        ({}, {"colluders": 3}, "from 0 to 2"),
        ({}, {"colluders": 2}, "last holder's exactly"),
        ({}, {"epsilon": 1}, "Gaussian"),
        ({}, {"rho": 1e14}, "too little noise"),
        ({"estimate": {"prior": "earlier"}}, {}, "exact counts"),
        ({"budget": {"sparse_from": "block"}}, {}, "several rounds"),
        ({"amounts": {"pay": {"low": 0, "high": 9}}}, {}, "amounts"),
    ],
)
def test_what_holders_cannot_share_is_refused_at_the_start(study, change, options, message):
    study.spec |= change
    with pytest.raises(InputError, match=message):
        joint.start(study.write(), study.folder / "shared", **{"holders": HOLDERS} | options)
    assert not (study.folder / "shared").exists()


def test_a_holder_bounds_its_own_people_and_reads_by_the_spec(study):
    study.spec["data"] |= {"id": "person", "max_rows": 2, "separator": ";"}
    study.spec["invariants"], study.spec["bounds"] = [], []
    study.records = study.records.with_columns(person=pl.int_range(pl.len()) // 12)
    holders = Holders(study, rho=1e6)
    for name, own in holders.records.items():
        own.write_csv(path := study.folder / f"{name}.csv", separator=";")
        holders.records[name] = path
    holders.measure()
    release = holders.release()
    assert release.microdata().height == 3 * 2 * study.records["person"].n_unique()
    assert (release.privacy["protected_unit"], release.privacy["max_rows"]) == ("person", 2)


def rows(size=3000):
    random = np.random.default_rng(0)
    X = random.uniform(0, 1, (size, 3))  # noqa: N806
    return X, X @ [3, -2, 0] + random.logistic(size=size) / 2


class Fitters:
    def __init__(self, home, rho):
        self.home, self.folder = (
            home,
            joint.start({"name": "x"}, home / "shared", holders=HOLDERS, rho=rho),
        )
        for name in HOLDERS:
            joint.join(self.folder, name, ledger=home / name)

    def fit(self, make, X, y, names=HOLDERS, timeout=60):  # noqa: N803
        """Return each holder's model, or its error."""

        def one(name):
            own = slice(HOLDERS.index(name), None, 3)
            try:
                return joint.fit(
                    self.folder,
                    name,
                    make(name),
                    X[own],
                    y[own],
                    ledger=self.home / name,
                    timeout=timeout,
                )
            except InputError as error:
                return error

        with ThreadPoolExecutor(3) as pool:
            return [*pool.map(one, names)]

    @property
    def spent(self):
        return [
            sum(float(Fraction(own["spent_exactly"])) for own in accounts(self.home / n).values())
            for n in HOLDERS
        ]


def linear(_, **more):
    return models.LinearRegression(bounds=(0, 1), target_bounds=(-9, 9), **more)


def logistic(_, **more):
    return models.LogisticRegression(bounds=(0, 1), classes=[False, True], intervals=True, **more)


@pytest.mark.parametrize("make", [linear, logistic])
def test_holders_fit_the_model_of_their_pooled_rows(tmp_path, make):
    from sklearn import linear_model

    X, y = rows()  # noqa: N806
    y, peer = (
        (y, linear_model.LinearRegression())
        if make is linear
        else (y > 0, linear_model.LogisticRegression(C=1e9))
    )
    fitters = Fitters(tmp_path, 1e5)
    first, *others = fitters.fit(make, X, y)
    np.testing.assert_allclose(first.coef_, peer.fit(X, y).coef_, atol=0.05)
    assert all(np.array_equal(first.coef_, own.coef_) for own in others)
    assert first.privacy_["joint"]["holders"] == 3 and fitters.spent == pytest.approx([1e5] * 3)
    assert np.isfinite(first.confidence_intervals()).all()
    assert all("has done its part" in str(own) for own in fitters.fit(make, X, y))


def test_nobody_pays_for_a_fit_until_all_are_ready_with_one_model(tmp_path):
    fitters, (X, y) = Fitters(tmp_path, 1), rows()  # noqa: N806
    assert all(
        "c.\nFit again" in str(own) for own in fitters.fit(linear, X, y, ["a", "b"], timeout=0.5)
    )
    assert "from: a" in str(fitters.fit(linear, X, y, ["c"], timeout=0.1)[0])
    differing = fitters.fit(lambda name: linear(name, max_weight=1 + (name == "c")), X, y)
    assert all("other arguments" in str(own) for own in differing)
    assert [*fitters.folder.glob("rounds/*/*")] == []
    for wrong in (lambda name: linear(name, rho=1), lambda _: models.SGDRegressor()):
        assert isinstance(fitters.fit(wrong, X, y, ["a"])[0], InputError)
    assert fitters.spent == [0] * 3


def test_an_interrupted_fit_goes_on_with_the_same_messages(tmp_path, monkeypatch):
    fitters, (X, y), real = Fitters(tmp_path, 1), rows(), fitting._Rounds.exchange  # noqa: N806

    def exchange(rounds, label, *rest):
        total = real(rounds, label, *rest)
        if label == "norm":
            raise InputError("killed")
        return total

    with monkeypatch.context() as patch:
        patch.setattr(fitting._Rounds, "exchange", exchange)
        fitters.fit(linear, X, y)
    sent = {path: path.read_bytes() for path in fitters.folder.glob("rounds/*/*")}
    assert "have changed" in str(fitters.fit(linear, X, -y, ["a"])[0])
    assert fitters.fit(linear, X, y)[0].coef_ == pytest.approx([3, -2, 0], abs=0.6)
    assert len(sent) == 12 and all(path.read_bytes() == own for path, own in sent.items())
    assert fitters.spent == pytest.approx([1] * 3)


def test_the_sums_of_a_fit_lose_no_more_than_is_charged(tmp_path, monkeypatch):
    """A neighbour is given the first fit's sums, so that it is asked the same questions."""
    draws, sums, real, (X, y) = [], {}, NoiseSource.noisy, rows()  # noqa: N806

    def noisy(source, exact, noise, label):
        draws[-1][label] = exact.astype(object), noise
        sums.setdefault(label, real(source, exact, noise, label).ravel())
        return exact

    monkeypatch.setattr(NoiseSource, "noisy", noisy)
    monkeypatch.setattr(fitting._Rounds, "exchange", lambda _, label, *__: sums.get(label))
    for end in (0, 1):
        draws.append({})
        X[0], y[0] = end, 1 - 2 * end
        Fitters(tmp_path / str(end), 0.5).fit(logistic, X, y > 0, ["a"])
    one, other = draws
    assert {label: own[1] for label, own in one.items()} == {k: own[1] for k, own in other.items()}
    rho = sum(
        ((exact - other[label][0]) ** 2).sum() / (2 * 2 * noise.sigma_squared)
        for label, (exact, noise) in one.items()
    )
    assert "norm" in one and 0.05 < rho <= 0.5


def test_a_stored_joint_run_of_format_1(tmp_path):
    """Two holders have sent their messages, and the third has only joined."""
    home = shutil.copytree(Path(__file__).parent / "stored" / "joint-1", tmp_path / "stored")
    assert joint.status(home / "shared")["waiting"] == ["c"]
    joint.measure(home / "shared", "c", pl.DataFrame({"sick": [1] * 5}), ledger=home / "c.sqlite")
    release = joint.release(home / "shared", tmp_path / "out", site=False)
    assert release.table("all", "sick")["count"].to_list() == [30, 25]
    assert json.loads((release.path / "measurements/manifest.json").read_bytes())["format"] == 5


def test_the_examples_in_the_docs(study, monkeypatch, command):
    monkeypatch.chdir(study.write().parent)
    for number, name in enumerate(("north", "south", "west")):
        study.records[number::3].write_csv(f"{name}.csv")
    for line in filter(None, blocks("docs/joint.md", "sh")[0].splitlines()):
        assert command(*shlex.split(line)[1:])[0] == 0, line
    assert noisewall.Release(Path("release")).table(LEVELS[0], "age").height == 4
    exec(blocks("docs/joint.md", "python")[0], found := {})
    assert math.isclose(found["north"].privacy_["rho"], 0.5, rel_tol=1e-6)
