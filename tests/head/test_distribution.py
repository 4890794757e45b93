"""The engine's logits against true weight sampling in torch, with torch's own generator.

Each comparison is a two-sample Kolmogorov-Smirnov test of 10,000 against 10,000 passes at the
1e-4 level. By the Dvoretzky-Kiefer-Wolfowitz inequality it detects distribution functions that
differ anywhere by 0.065 with a power above 99%: a Gaussian logit shifted by 0.17 of its spread.
Spreads and correlations are compared directly as well, which notices a spread that is 7% off.
"""

import functools

import numpy as np
import pytest
import torch
from scipy import stats

from edgebayes.bundle import Dense, Dropout
from edgebayes.head import NativeEngine, Sampling
from head.reference import RELU, make_head, make_rows

PASSES = 10_000
CASES = {
    "ordinary": {},
    "large variances": {"noise": 20},
    "tiny variances": {"noise": 1e-4},
    "uneven variances": {"unevenness": 0.7},
    "heavy-tailed features": {},
    "dropout": {"between": (RELU, Dropout(0.3))},
}


def build(case, **changes):
    head = make_head((40, 64, 40, 4), **CASES[case] | changes)
    row = make_rows(head, 1)
    return head, row**5 if case == "heavy-tailed features" else row


@functools.cache
def torch_logits(case):
    head, row = build(case)
    torch.manual_seed(0)
    x = torch.tensor(row).expand(PASSES, -1)
    for layer in head.layers:
        if isinstance(layer, Dense):
            weight, bias = (
                torch.tensor(mean) + torch.tensor(std) * torch.randn(PASSES, *mean.shape)
                for mean, std in [
                    (layer.weight_mean, layer.weight_std),
                    (layer.bias_mean, layer.bias_std),
                ]
            )
            x = (weight @ x[..., None])[..., 0] + bias
        else:
            x = torch.dropout(x, layer.rate, True) if isinstance(layer, Dropout) else x.relu()
    return x.double().numpy()


def alike(ours, theirs):
    ours = np.float64(ours)
    return (
        stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-4
        and np.abs(ours.std(0) / theirs.std(0) - 1).max() < 0.045
        and np.abs(np.corrcoef(ours.T) - np.corrcoef(theirs.T)).max() < 0.06
    )


@pytest.mark.parametrize("method", ["local", "weights"])
@pytest.mark.parametrize("case", CASES)
def test_logits_match_weight_sampling(case, method, level):
    head, row = build(case)
    logits = NativeEngine(head, Sampling(PASSES, method=method)).logits(row)[0]
    assert alike(logits, torch_logits(case))


def test_the_comparison_notices_slightly_wrong_noise():
    head, row = build("ordinary", noise=0.5 * 1.07)
    assert not alike(NativeEngine(head, Sampling(PASSES)).logits(row)[0], torch_logits("ordinary"))
