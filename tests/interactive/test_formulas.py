import numpy as np
import pytest
import sympy

from cnnsim import Signal
from cnnsim.interactive.formulas import formula_text


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("0.3*step(t - 1.5) + step(1 - t)", lambda t: 0.3 * (t >= 1.5) + (t <= 1)),
        ("step(sin(3*t))", lambda t: np.sin(3 * t) >= 0),
        ("abs(sin(pi*t))**0.5", lambda t: np.sqrt(np.abs(np.sin(np.pi * t)))),
        (
            "clip(t, 1, 2) + max(t/3, max(0.5, cos(t)))",
            lambda t: t.clip(1, 2) + np.fmax(t / 3, np.cos(t)).clip(0.5),
        ),
        ("2*(1 - exp(-t))**2 + log(1 + t)", lambda t: 2 * (1 - np.exp(-t)) ** 2 + np.log(1 + t)),
        ("exp(1) + t % 0.7", lambda t: np.e + t % 0.7),
    ],
)
def test_the_text_of_a_formula_reads_back_as_the_same_function(text, function):
    times = np.linspace(0.01, 3.03, 40)
    again = Signal(formula_text(Signal(text).expr, {}))
    np.testing.assert_allclose(again.samples(times), function(times), rtol=1e-12)


def test_decimals_stay_decimals_and_an_unknown_function_is_refused():
    assert formula_text(Signal("0.3*step(t - 1.5)").expr, {}) == "0.3*step(t - 1.5)"
    with pytest.raises(ValueError, match="cannot be written"):
        formula_text(sympy.erf(Signal("t").expr), {})
