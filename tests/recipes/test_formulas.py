import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from nelsa import InputError
from nelsa.recipes.formulas import evaluate

X = np.random.default_rng(0).normal(size=(5, 5, 3))


def value(text):
    return evaluate(text, {"x": torch.from_numpy(X)}, {"L": 5}).numpy()


@pytest.mark.parametrize(
    ("text", "of_one"),
    [
        ("2 * mean(x)^2 - 1", lambda x: 2 * x.mean() ** 2 - 1),
        ("x - mean(x, 0) + Mean(X)", lambda x: x - x.mean(0) + x.mean()),
        ("sum(x * roll(x, L // 2, -2), 1)", lambda x: (x * np.roll(x, 2, 0)).sum(1)),
        ("[x[1, 2], pi, max(x[::2, -1])]", lambda x: [x[1, 2], np.pi, x[::2, -1].max()]),
        ("[x[0], 1]", lambda x: [x[0], np.ones(3)]),
        ("x * (-1)^(position(0) + position(1))", lambda x: x * (-1.0) ** np.indices(x.shape).sum(0)),
        ("mean(x > 0) + sign(x[0, 0])\n + 7 % 4", lambda x: (x > 0).mean() + np.sign(x[0, 0]) + 3),
        ("arccosh(1 + abs(x[0]))", lambda x: np.arccosh(1 + abs(x[0]))),
        ("correlator(x)", lambda x: [(x * np.roll(x, t, 0)).sum() / 5 for t in range(3)]),
        ("L", lambda x: 5),
    ],
)
def test_a_formula_is_numpy_for_one_configuration(text, of_one):
    np.testing.assert_allclose(value(text), np.array([of_one(x) for x in X]), atol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x.shape", "not allowed"),
        ("open('file')", "no function 'open'"),
        ("(lambda: 1)()", "not allowed"),
        ("[k for k in x]", "not allowed"),
        ("mean(x, axis=0)", "no keywords"),
        ("roll(x, 1)", r"roll\(a, shift, axis\)"),
        ("mean(x, 2)", "no axis 2"),
        ("x[5]", "picks nothing"),
        ("x[::-1]", "picks nothing"),
        ("x[L / 2]", "whole number"),
        ("x[round(mean(x))]", "whole number"),
        ("x + x[:, 0]", "do not match"),
        ("[" * 12 + "x" + "]" * 12, "8 axes"),
        ("[" + "x, " * 40 + "] * [" + "[[[1]]], " * 40 + "]", "entries"),
        ("-" * 500 + "x", "nested"),
        ("x + " * 600 + "x", "characters"),
    ],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        value(text)


FORMULAS = st.recursive(
    st.sampled_from(["x", "0", "2", "-1", "1.5", "9^9^9", "L", "position(1)"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "({}+{})",
                "({}^{})",
                "({}%{})",
                "({}<{})",
                "sum({},{})",
                "roll({},{},0)",
                "({})[{}]",
                "x[{}:{}]",
                "[{},{}]",
                "min({})",
                "correlator({})",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=6,
)


@given(st.lists(FORMULAS, min_size=5, max_size=5))
def test_no_formula_mixes_rows_or_fails_without_a_message(texts):
    for text in texts:
        try:
            together = value(text)
        except InputError:
            continue
        alone = evaluate(text, {"x": torch.from_numpy(X[3:4])}, {"L": 5})
        np.testing.assert_allclose(together[3:4], alone, atol=1e-9)
