"""Ops that read where their data says, at several sizes of one module, beside ONNX Runtime."""

import numpy as np
import pytest
from support import assert_close, model, node, onnx_runtime, run_file, succeed

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return np.float32(RANDOM.normal(size=shape))


def agree(folder, last, calls, constants=None, opset=22):
    """The extents that differ between the calls are open."""
    shapes = {name: zip(*(call[name].shape for call in calls), strict=True) for name in calls[0]}
    dims = {name: [n[0] if len(set(n)) == 1 else None for n in axes] for name, axes in shapes.items()}
    (folder / "model").write_bytes(file := model([last], calls[0], constants, opset=opset, dims=dims))
    succeed(folder, "compile", "model", "-o", "module.dvm")
    for inputs in calls:
        assert_close(run_file(folder, "module.dvm", inputs)[0], onnx_runtime(file, inputs)[0])


@pytest.mark.parametrize(("mode", "way"), [("avg", "half_pixel"), ("avg", "output_half_pixel"), ("max", "half_pixel")])
def test_boxes_choose_their_own_numbers_of_samples(tmp_path, mode, way):
    def call(count, height, width):
        boxes = np.float32(np.sort(RANDOM.uniform(-3, 40, (count, 2, 2)), axis=1).reshape(count, 4))
        boxes[1:2, 2:] = boxes[1:2, :2]
        return {"x": normal(2, 3, height, width), "boxes": boxes, "images": RANDOM.integers(2, size=count)}

    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    last = node("RoiAlign", "x boxes images", mode=mode, coordinate_transformation_mode=way, **sizes)
    agree(tmp_path, last, [call(6, 17, 20), call(1, 9, 14), call(0, 5, 5)], opset=16)


@pytest.mark.parametrize(("groups", "sets", "optional"), [(1, 1, ""), (2, 3, "bias mask")])
def test_a_deformable_convolution(tmp_path, groups, sets, optional):
    def call(batch, height, width):
        sides = (height + 1 - 2) // 2 + 1, width + 3 - 4
        mask = {"mask": normal(batch, sets * 6, *sides)} if optional else {}
        return {"x": normal(batch, 6, height, width), "offsets": normal(batch, sets * 12, *sides) * 2, **mask}

    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 1]}
    last = node("DeformConv", f"x w offsets {optional}", group=groups, offset_group=sets, **window)
    agree(tmp_path, last, [call(2, 7, 9), call(1, 4, 3)], {"w": normal(4, 6 // groups, 2, 3), "bias": normal(4)})


@pytest.mark.parametrize(("mode", "shortest", "skips"), [("TF", 1, 0), ("IDF", 2, 1), ("TFIDF", 1, 2)])
def test_grams_are_counted(tmp_path, mode, shortest, skips):
    pool = {
        "pool_int64s": [2, 0, 1, 2, 2, 2, 0, 1, 1, 2, 0, 2, 1, 1],
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": [1, 0, 2, 3, 4, 6, 5],
    }
    lengths = {"min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": skips}
    last = node("TfIdfVectorizer", "x", mode=mode, weights=[0.5, 0.5, 2, 3, 4, 5, 5], **pool, **lengths)
    agree(tmp_path, last, [{"x": RANDOM.integers(4, size=shape)} for shape in [(3, 60), (1, 2)]])


def test_boxes_are_pooled_in_whole_pixels(tmp_path):
    def call(count, height, width):
        corners = np.sort(RANDOM.integers(-3, 40, (count, 2, 2)), axis=1).reshape(count, 4)
        return {"x": normal(2, 3, height, width), "boxes": np.float32(np.c_[RANDOM.integers(2, size=count), corners])}

    last = node("MaxRoiPool", "x boxes", pooled_shape=[2, 3], spatial_scale=0.5)
    agree(tmp_path, last, [call(9, 17, 20), call(2, 9, 14)], opset=16)
