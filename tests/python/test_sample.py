"""Sampling's distribution, its repeatability, and rows that have no answer."""

import pytest
import torch
from differential.decoding import kept_probabilities

import kernjit

DRAWS = 4000


@pytest.mark.parametrize(
    ("filters", "counter"),
    [
        ({}, "seeds"),
        ({"top_k": 5}, "offsets"),
        ({"top_k": 8, "top_p": 0.8}, "seeds"),
        ({"min_p": 0.1}, "offsets"),
    ],
)
def test_frequencies_fit_the_exact_distribution(device, filters, counter):
    logits = torch.linspace(0, 3, 16)[torch.randperm(16)].to(device)
    numbers = {
        "seeds": torch.zeros(DRAWS, dtype=torch.int64, device=device),
        counter: torch.arange(DRAWS, device=device),
    }
    tokens = kernjit.sample(logits.expand(DRAWS, -1), temperature=0.8, **filters, **numbers)
    wanted = DRAWS * kept_probabilities(logits, 0.8, **{"top_k": 0, "top_p": 1, "min_p": 0} | filters)
    counts, kept = tokens.bincount(minlength=16), wanted > 0
    assert not counts[~kept].any()
    # Chi-squared, with at most 15 degrees of freedom, passes 38 once in a thousand.
    assert ((counts - wanted)[kept].square() / wanted[kept]).sum() < 38


def test_a_request_repeats_in_any_batch(device):
    logits, seeds = torch.randn(5, 9000, device=device), torch.arange(10, 15, device=device)
    together = kernjit.sample(logits, top_p=0.9, seeds=seeds, offsets=3)
    assert kernjit.sample(logits[3:4], top_p=0.9, seeds=13, offsets=3) == together[3]
    assert not torch.equal(kernjit.sample(logits, top_p=0.9, seeds=seeds, offsets=4), together)


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_row_with_no_answer_gives_token_0_and_spoils_no_other(device, temperature):
    logits = torch.full((4, 300), -torch.inf, device=device)
    logits[1, 7], logits[1, 200] = 1, torch.nan
    logits[2, 250] = -5
    logits[3, 9], logits[3, 8] = torch.inf, 3
    log_probs = torch.empty(4, device=device)
    tokens = kernjit.sample(logits, temperature=temperature, top_k=3, top_p=0.5, log_probs=log_probs)
    assert tokens.tolist() == [0, 0, 250, 9]
    assert log_probs[:2].isnan().all() and log_probs[2] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top_p": 90}, "top_p: 90 is not from 0 to 1"),
        ({"temperature": torch.ones(3)}, r"shape \[3\] is not \[rows\], which is \[2\]"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(settings, message):
    with pytest.raises(kernjit.InvalidArgument, match=message):
        kernjit.sample(torch.ones(2, 8), **settings)
