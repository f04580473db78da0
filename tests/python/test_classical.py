"""The ops of `ai.onnx.ml`, with an open batch, beside ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import assert_close, command, davit, model, node, onnx_runtime, run_file, succeed

FEATURES = 5
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Few, so that features often equal thresholds.
VALUES = [-np.inf, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, np.inf]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def awkward(dtype=np.float32):
    return np.random.default_rng(0).choice([*VALUES, np.nan], (70, FEATURES)).astype(dtype)


def classical(op, x, constants=None, version=3, **attributes):
    inputs, outputs = " ".join(["x", *(constants or {})]), "label y" if op.endswith("Classifier") else "y"
    nodes = [node(f"ai.onnx.ml.{op}", inputs, outputs, **attributes)]
    proto = onnx.load_from_string(model(nodes, {"x": x}, constants, dims={"x": ["batch", *x.shape[1:]]}))
    proto.opset_import[-1].version = version
    return proto.SerializeToString()


def agree(folder, op, x, target="cpu", **attributes):
    (folder / "model").write_bytes(file := classical(op, x, **attributes))
    succeed(folder, "compile", "model", "--target", target, "-o", "module.dvm")
    for rows in (x, x[:1]):
        for ours, theirs in zip(
            run_file(folder, "module.dvm", {"x": rows}), onnx_runtime(file, {"x": rows}), strict=True
        ):
            assert_close(ours, theirs)


def forest(prefix, leaf, trees=6, depth=4):
    """Random trees, each with one path of the full depth. `leaf` gives a leaf's weights by target."""
    random, nodes, weights = np.random.default_rng(depth), [], []

    def grow(tree, first, levels, is_spine):
        own, children, mode = len(nodes), [0, 0], "LEAF"
        nodes.append(None)
        if levels and (is_spine or random.random() < 0.45):
            mode, side = MODES[random.integers(len(MODES))], random.integers(2)
            children = [grow(tree, first, levels - 1, is_spine and n == side) for n in range(2)]
        else:
            weights.extend((tree, own - first, *pair) for pair in leaf(tree, random).items())
        split = int(random.integers(FEATURES)), float(VALUES[random.integers(len(VALUES))]), int(random.integers(2))
        nodes[own] = (tree, own - first, mode, *children, *split)
        return own - first

    for tree in range(trees):
        grow(tree, len(nodes), depth if tree != 1 else 0, True)
    keys = "treeids nodeids modes truenodeids falsenodeids featureids values missing_value_tracks_true"
    names = [f"nodes_{key}" for key in keys.split()] + [
        f"{prefix}_{key}" for key in ["treeids", "nodeids", "ids", "weights"]
    ]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*weights, strict=True)], strict=True))


def boosted(tree, random):
    return {tree % 3: random.normal()}


def mixed(tree, random):
    return {target: random.random() for target in range(3) if tree == 0 or random.integers(2)}


@pytest.mark.parametrize("leaf", [boosted, mixed])
@pytest.mark.parametrize(
    ("aggregate", "depth", "target"),
    [("SUM", 27, "cpu"), ("AVERAGE", 19, "wasm"), ("MIN", 3, "cpu"), ("MAX", 5, "wasm")],
)
def test_a_forest_regresses(tmp_path, leaf, aggregate, depth, target):
    trees = forest("target", leaf, 7, depth) | {"n_targets": 3, "base_values": [1.0, 2, 3]}
    agree(tmp_path, "TreeEnsembleRegressor", awkward(), target, aggregate_function=aggregate, **trees)


@pytest.mark.parametrize("leaf", [boosted, mixed])
def test_a_large_forest_goes_in_blocks(tmp_path, leaf):
    agree(tmp_path, "TreeEnsembleRegressor", awkward(), n_targets=3, **forest("target", leaf, 220, 22))


@pytest.mark.parametrize("x", [awkward(np.float64), np.int64(normal(9, FEATURES) * 2)])
def test_a_forest_takes_other_numbers(tmp_path, x):
    trees = forest("target", lambda _, random: {0: random.uniform(0.01, 0.06)})
    agree(
        tmp_path,
        "TreeEnsembleRegressor",
        x if x.dtype.kind == "f" else np.float32(x),
        n_targets=1,
        post_transform="PROBIT",
        **trees,
    )
    agree(tmp_path, "TreeEnsembleClassifier", x, classlabels_int64s=[4, 2, 9], **forest("class", boosted))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_forest_classifies(tmp_path, transform):
    trees = forest("class", mixed) | {"classlabels_int64s": [4, 2, 9, 7]}
    agree(tmp_path, "TreeEnsembleClassifier", awkward(), post_transform=transform, **trees)


@pytest.mark.parametrize(
    ("served", "least", "base", "transform"),
    [
        (0, 0, None, "NONE"),
        (0, -0.2, [0.1], "LOGISTIC"),
        (0, -0.2, None, "SOFTMAX"),
        (0, 0, [0.1, 0.0], "NONE"),
        (1, -0.2, None, "LOGISTIC"),
    ],
)
def test_a_forest_with_weights_for_one_of_two_classes(tmp_path, served, least, base, transform):
    trees = forest("class", lambda _, random: {served: random.uniform(least, 0.17)})
    agree(
        tmp_path,
        "TreeEnsembleClassifier",
        awkward(),
        classlabels_int64s=[5, 7],
        base_values=base,
        post_transform=transform,
        **trees,
    )


def test_trees_test_sets(tmp_path):
    trees = {
        "nodes_modes": numpy_helper.from_array(np.uint8([6, 1, 6])),
        "nodes_splits": numpy_helper.from_array(np.float64([0, 0.5, 0])),
        "membership_values": numpy_helper.from_array(np.float64([2, -1, 1, -2, np.nan, 1, np.nan])),
        "leaf_weights": numpy_helper.from_array(np.float64([1, 10, 100, 1000, 5])),
        "nodes_featureids": [0, 1, 2],
        "nodes_missing_value_tracks_true": [0, 1, 0],
        "nodes_truenodeids": [1, 1, 3],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [0, 2, 4],
        "nodes_falseleafs": [1, 1, 1],
        "leaf_targetids": [0, 1, 0, 1, 1],
    }
    agree(tmp_path, "TreeEnsemble", awkward(np.float64), version=5, tree_roots=[0, 2], n_targets=2, **trees)


@pytest.mark.parametrize(("count", "transform"), [(1, "NONE"), (1, "LOGISTIC"), (3, "SOFTMAX")])
def test_linear_models(tmp_path, count, transform):
    line = {"coefficients": normal(count * FEATURES), "intercepts": normal(count, seed=1), "post_transform": transform}
    agree(tmp_path, "LinearRegressor", normal(9, FEATURES), targets=count, **line)
    agree(tmp_path, "LinearClassifier", normal(9, FEATURES), classlabels_ints=[3, 1, 8][: max(count, 2)], **line)


@pytest.mark.parametrize(
    ("kernel", "counts", "has_probabilities"),
    [("RBF", [2, 3, 1, 2], True), ("LINEAR", [3, 2], True), ("POLY", [2, 1, 2], False), ("SIGMOID", [2, 2], False)],
)
def test_support_vector_machines(tmp_path, kernel, counts, has_probabilities):
    x, vectors, pairs = normal(20, FEATURES), sum(counts), len(counts) * (len(counts) - 1) // 2
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.2, 0.5, 2],
        "support_vectors": normal(vectors * FEATURES, seed=1),
    }
    machine = {"coefficients": normal((len(counts) - 1) * vectors, seed=2), "rho": normal(pairs, seed=3) / 4}
    machine |= {"prob_a": normal(pairs) - 3, "prob_b": normal(pairs)} if has_probabilities else {}
    labels = [7, 3, 5, 1][: len(counts)]
    agree(tmp_path, "SVMClassifier", x, vectors_per_class=counts, classlabels_ints=labels, **shared, **machine)
    machine = {"coefficients": normal(vectors), "rho": [0.1], "one_class": int(kernel == "POLY")}
    agree(tmp_path, "SVMRegressor", x, n_supports=vectors, **shared, **machine)


WHOLE = np.arange(-4, 11).reshape(3, FEATURES)


@pytest.mark.parametrize(
    ("op", "x", "attributes"),
    [
        ("ArrayFeatureExtractor", WHOLE, {"constants": {"at": np.int64([[4, 0], [0, 2]])}}),
        ("Binarizer", normal(3, FEATURES), {"threshold": 0.3}),
        ("FeatureVectorizer", WHOLE, {"inputdimensions": [7]}),
        ("FeatureVectorizer", normal(3, 2, 3), {"inputdimensions": [4]}),
        ("Imputer", awkward(), {"imputed_value_floats": normal(FEATURES), "replaced_value_float": np.nan}),
        ("Imputer", WHOLE, {"imputed_value_int64s": [50], "replaced_value_int64": -1}),
        (
            "LabelEncoder",
            WHOLE,
            {"keys_int64s": [9, -3, 0, 4, 2**40], "values_floats": normal(5), "default_float": 7.0},
        ),
        ("LabelEncoder", awkward(), {"keys_floats": [2, np.nan, -0.5, 0], "values_int64s": [1, 2, 3, 4], "version": 4}),
        *(("Normalizer", np.float32([[0, 0], [-3, 1], [-1, -2]]), {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("OneHotEncoder", WHOLE, {"cats_int64s": [3, -2, 7]}),
        (
            "SVMClassifier",
            WHOLE,
            {"coefficients": normal(15), "rho": [0.1], "classlabels_ints": [4, 5, 6], "kernel_params": [0.0] * 3},
        ),
        ("Scaler", WHOLE, {"offset": normal(FEATURES), "scale": normal(FEATURES, seed=1)}),
    ],
)
def test_small_ops(tmp_path, op, x, attributes):
    agree(tmp_path, op, x, **attributes)


STUMP = forest("class", boosted, 1, 1) | {"classlabels_int64s": [0, 1, 2]}


@pytest.mark.parametrize(
    ("x", "changes", "message"),
    [
        (awkward(), {"classlabels_int64s": None, "classlabels_strings": ["a", "b"]}, "strings are not supported"),
        (np.array([["a"]], object), {}, "strings are not supported"),
        (awkward(), {"nodes_truenodeids": [0, 0, 0]}, "a tree has a cycle"),
        (awkward(), {"nodes_truenodeids": [3, 0, 0]}, "tree 0 has no node 3"),
        (awkward(), {"nodes_featureids": [FEATURES, 0, 0]}, "a feature that the input lacks"),
        (awkward(), {"nodes_featureids": [0]}, "`nodes_featureids` has 1 numbers, not 3"),
        (awkward(), {"class_ids": [0, 3]}, "there is no class 3"),
    ],
)
def test_a_refusal_names_the_node(tmp_path, x, changes, message):
    (tmp_path / "model").write_bytes(classical("TreeEnsembleClassifier", x, **STUMP | changes))
    done = command(tmp_path, "compile", "model", "-o", "module.dvm")
    assert done.returncode == 1
    assert message in done.stderr
    assert "TreeEnsembleClassifier node that makes `label`" in done.stderr


def test_a_zip_map_gives_its_scores_as_a_tensor(tmp_path):
    scores = np.float32([[0.25, 0.75]])
    file = model([node("ai.onnx.ml.ZipMap", "x", classlabels_int64s=[4, 7])], {"x": scores})
    assert_close(*davit(tmp_path, file, {"x": scores}), scores)
