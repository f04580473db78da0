"""Seeded random ONNX graphs. ONNX Runtime gives each node's value as it is added, and a node that it refuses is dropped."""

import contextlib

import numpy as np
from onnx import TensorProto, helper
from support import model, node, onnx_runtime

STEPS, SHAPE_STEPS = [], []
EXTENTS = [1, 2, 3, 5, 6, 7, 11, 14, 18, 29]
TAKE_EMPTY = {
    *(
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Max",
        "Sum",
        "Mean",
        "Sigmoid",
        "Tanh",
        "Erf",
        "Neg",
        "Floor",
        "Ceil",
        "Cast",
        "Less",
    ),
    *("Shape", "Gather", "Concat", "Slice", "Transpose", "Flatten", "Tile", "Expand", "Range", "Squeeze", "Unsqueeze"),
    *("MatMul", "ReduceSum", "CumSum", "Softmax", "Trilu", "ConstantOfShape", "If", "Split"),
}


def step(rank=None, exact=False, steady=True, among=STEPS):
    """Registers a maker of nodes. An `exact` one rounds nothing. One that is not `steady` magnifies rounding errors."""

    def register(make):
        among.append((make, rank, exact, steady))
        return make

    return register


class Graph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs = [], {}, {}
        self.dtype = self.one_of(np.float32, np.float32, np.float32, np.float16)
        self.opset = self.one_of(10, 13, 17, 19, 22, 22, 22)
        self.is_exact, self.taken = True, 0
        self.start()
        self.values = [self.inputs[self.name]]
        # ONNX Runtime does not round to f16 between two nodes.
        wanted = 1 if self.dtype == np.float16 else self.one_of(1, 2, 3, 4)
        for _ in range(100):
            if self.taken < wanted and self.values[0].dtype == self.dtype and 0 < self.values[0].size < 50_000:
                self.try_step(*self.one_of(*self.steps()))

    def start(self):
        shape = [self.one_of(1, 2), self.one_of(1, 2, 4, 6), self.one_of(*EXTENTS), self.one_of(*EXTENTS)]
        self.name = self.input(self.floats(*shape))

    def steps(self):
        return STEPS

    def try_step(self, make, rank, exact, steady):
        x = self.values[0]
        if x.ndim < 1 or rank not in (None, x.ndim) or not (steady or self.is_exact):
            return
        before = len(self.nodes), dict(self.constants), dict(self.inputs), self.name
        make(self, x)
        try:
            values = onnx_runtime(self.file(), self.inputs)
        except Exception:  # noqa: BLE001, since its exceptions have no common base.
            values = None
        if values is None or not np.isfinite(values[0]).all():
            count, self.constants, self.inputs, self.name = before
            del self.nodes[count:]
        else:
            self.values, self.is_exact, self.taken = values, self.is_exact and exact, self.taken + 1

    def file(self, dims=None):
        return model(self.nodes, self.inputs, self.constants, opset=self.opset, dims=dims)

    def one_of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def below(self, limit, count=None):
        return (
            self.random.integers(limit, size=count).tolist() if count is not None else int(self.random.integers(limit))
        )

    def axis(self, x):
        return self.below(2 * x.ndim) - x.ndim

    def floats(self, *shape):
        return np.asarray(self.random.normal(size=shape), self.dtype)

    def input(self, value):
        self.inputs[name := f"x{len(self.inputs)}"] = np.asarray(value)
        return name

    def partner(self, value):
        """An input that has some of the latest value's extents."""
        return self.input(value)

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(value)
        return name

    def either(self, value, as_input=None):
        return self.one_of(as_input or self.input, self.constant)(value)

    def add(self, op, *operands, results=1, **attributes):
        """Applies `op` to the latest value, and to further operands: names, or else constants."""
        names = [self.name, *(x if isinstance(x, str) else self.constant(x) for x in operands)]
        outputs = [f"v{len(self.nodes)}_{n}" for n in range(results)]
        self.nodes.append(node(op, " ".join(names), " ".join(outputs), **attributes))
        self.name = outputs[0]

    def aside(self, op, *operands, **attributes):
        """The name of what `op` gives for these operands alone."""
        latest, self.name = self.name, operands[0] if isinstance(operands[0], str) else self.constant(operands[0])
        self.add(op, *operands[1:], **attributes)
        result, self.name = self.name, latest
        return result

    def extent(self, axis):
        return self.aside("Gather", self.aside("Shape", self.name), [axis])


class OpenGraph(Graph):
    """A graph with open dimensions. `calls` holds the inputs and values at other sizes that ONNX Runtime takes."""

    def start(self):
        self.opset = max(self.opset, 13)
        channels = self.one_of(1, 4, 6)
        self.name = self.input(self.floats(3, channels, self.one_of(7, 11, 14), self.one_of(5, 8, 18)))
        self.dims = {self.name: ["batch", channels, "height", "width"]}
        shapes = [[1, 1, 1], *([1 + self.below(2), self.one_of(*EXTENTS), self.one_of(*EXTENTS)] for _ in range(3))]
        shapes.append([0 if axis == self.one_of(0, 1, 2) or axis == self.opset % 3 else 5 for axis in range(3)])
        tensors = [self.floats(batch, channels, *sides) for batch, *sides in shapes]
        self.calls = [({self.name: x}, [x]) for x in tensors]

    def steps(self):
        return self.one_of(STEPS, STEPS, SHAPE_STEPS)

    def file(self, dims=None):
        return super().file(dims or self.dims)

    def partner(self, value):
        name, own = self.input(value), self.values[0].shape
        shapes = []
        for inputs, values in self.calls:
            others = dict(zip(own, values[0].shape, strict=True)) | {1: 1}
            shapes.append([others.get(extent, extent) for extent in value.shape])
            inputs[name] = np.resize(value, shapes[-1])
        # Files give one name to extents that differ.
        self.dims[name] = [n if all(s[axis] == n for s in shapes) else "height" for axis, n in enumerate(value.shape)]
        return name

    def try_step(self, *step):
        count, calls, dims = len(self.nodes), [(dict(inputs), values) for inputs, values in self.calls], dict(self.dims)
        super().try_step(*step)
        if len(self.nodes) == count:
            self.calls, self.dims = calls, dims
            return
        calls, self.calls = self.calls, []
        for inputs, values in calls:
            # On an empty tensor many of ONNX Runtime's ops crash, or leave their results unset.
            if values[0].size == 0 and any(node.op_type not in TAKE_EMPTY for node in self.nodes[count:]):
                continue
            # It rounds the count of windows towards zero, and so pools where no window fits.
            if self.nodes[-1].op_type.endswith("Pool") and min(values[0].shape[2:]) < 3:
                continue
            inputs = self.inputs | inputs
            with contextlib.suppress(Exception):
                results = onnx_runtime(self.file(), inputs)
                # A `Resize` that changes no extent is a copy there, whatever its scales.
                is_copy = self.nodes[-1].op_type == "Resize" and results[0].shape == values[0].shape
                self.calls += [(inputs, results)] if np.isfinite(results[0]).all() and not is_copy else []


def resize(g, x, mode, **more):
    scales = np.float32([1, 1, *(g.one_of(0.2, 1 / 3, 0.5, 0.6, 0.7, 1, 1.3, 1.5, 2, 3, 18 / 14) for _ in range(2))])
    sizes = [*x.shape[:2], g.one_of(*EXTENTS, 38, 57), g.one_of(*EXTENTS, 38, 57)]
    # Where no extent changes, ONNX Runtime copies without looking at the scales or the region.
    if np.array_equal(np.int64(scales * x.shape), x.shape):
        scales[3] = 2
    if g.opset < 11:
        return g.add("Resize", scales, mode=mode)
    # It finds symmetric sources in f64, which shows where one that is nearly whole is rounded up or down.
    symmetric = [] if more.get("nearest_mode") in ("floor", "ceil") else ["half_pixel_symmetric"]
    way = g.one_of("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", *symmetric)
    operands = g.one_of(["_", scales], ["_", "_", sizes])
    if mode != "cubic" and not more.get("antialias") and g.below(6) == 0:
        way, region = "tf_crop_and_resize", np.float32([0, 0, 0.1, g.one_of(0, 0.4), 1, 1, g.one_of(0.8, 1.3), 1])
        operands = [region, "_", [*x.shape[:2], *(extent + 1 + g.below(9) for extent in x.shape[2:])]]
    g.add("Resize", *operands, mode=mode, coordinate_transformation_mode=way, **more)


@step(4, exact=True)
def nearest(g, x):
    resize(g, x, "nearest", nearest_mode=g.one_of("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"))


@step(4)
def interpolate(g, x):
    more = g.one_of({}, {}, {"antialias": 1, "exclude_outside": 1})
    mode, shape = g.one_of(("linear", {}), ("cubic", {"cubic_coeff_a": g.one_of(-0.5, -0.75)}))
    resize(g, x, mode, **more, **shape)


def window(g, x):
    sizes = [min(1 + g.below(3), extent) for extent in x.shape[2:]]
    pads = {"pads": [g.below(size) for size in sizes * 2]}
    padding = g.one_of(pads, pads, {"auto_pad": g.one_of("VALID", "SAME_UPPER", "SAME_LOWER")})
    strides = [1 + g.below(size if "auto_pad" in padding else 3) for size in sizes]
    return {"kernel_shape": sizes, "strides": strides, **padding}


@step(4)
def pool(g, x):
    attributes = window(g, x)
    attributes |= {"ceil_mode": g.below(2)} if "pads" in attributes else {}
    op, more = g.one_of(("MaxPool", {}), ("AveragePool", {"count_include_pad": g.below(2)}), ("LpPool", {"p": 2}))
    g.add(op, **attributes, **more)


@step(4)
def convolve(g, x):
    attributes, groups = window(g, x), g.one_of(1, x.shape[1])
    kernel, filters = attributes["kernel_shape"], groups * g.one_of(1, 3)
    if g.below(2):
        weights = g.floats(filters, x.shape[1] // groups, *kernel)
        return g.add("Conv", g.either(weights), g.floats(filters), group=groups, **attributes)
    g.add(
        "ConvTranspose", g.floats(x.shape[1], filters // groups, *kernel), g.floats(filters), group=groups, **attributes
    )


@step(4)
def sample(g, x):
    grid = (g.random.integers(-14, 15, size=(x.shape[0], 5, 6, 2)) / 12).astype(g.dtype)
    mode = g.one_of(*(["linear", "nearest", "cubic"] if g.opset > 19 else ["bilinear", "nearest", "bicubic"]))
    padding = g.one_of("zeros", "border", "reflection")
    g.add("GridSample", g.partner(grid), mode=mode, padding_mode=padding, align_corners=g.below(2))


@step(4)
def align(g, x):
    corners = np.sort(g.random.integers(-3, 20, size=(4, 2, 2)), axis=1).reshape(4, 4).astype(g.dtype)
    sizes = {"output_height": 1 + g.below(4), "output_width": 1 + g.below(4), "sampling_ratio": 1 + g.below(3)}
    # ONNX Runtime works out the places of f16 boxes in f16.
    if g.dtype == np.float32:
        g.add("RoiAlign", g.input(corners), g.below(x.shape[0], 4), spatial_scale=g.one_of(1.0, 0.5, 1 / 3), **sizes)


@step(exact=True)
def cut(g, x):
    start, end = (g.one_of(0, 1, 3, -1, -2, -40, 40, 2**62) for _ in range(2))
    g.add("Slice", [start], [end], [g.axis(x)], [g.one_of(1, 1, 2, 3, -1, -2)])


@step(exact=True)
def pad(g, x):
    edges = [g.below(min(extent, 3)) for extent in x.shape * 2]
    g.add("Pad", edges, mode=g.one_of("constant", "edge", "reflect", "wrap" if g.opset >= 19 else "edge"))


@step(exact=True)
def move(g, x):
    axis = g.axis(x)
    g.one_of(
        lambda: g.add("Transpose", perm=g.random.permutation(x.ndim).tolist()),
        lambda: g.add("Reshape", [0, -1]),
        lambda: g.add("Flatten", axis=axis),
        lambda: g.add("Tile", [1 + g.below(2) for _ in x.shape]),
        lambda: g.add("Concat", g.partner(g.floats(*x.shape)), axis=axis),
        lambda: g.add("Trilu", np.int64(g.below(5) - 2), upper=g.below(2)),
        lambda: g.add("Gather", g.either(np.subtract(g.below(2 * x.shape[axis], 3), x.shape[axis])), axis=axis),
        lambda: g.add("DepthToSpace", blocksize=2, mode=g.one_of("DCR", "CRD")),
    )()


@step()
def scatter(g, x):
    axis = g.axis(x)
    places = g.random.integers(-x.shape[axis], x.shape[axis], size=x.shape)
    g.add(
        "ScatterElements", g.partner(places), g.partner(g.floats(*x.shape)), axis=axis, reduction=g.one_of("add", "max")
    )


@step()
def reduce(g, x):
    op = "Reduce" + g.one_of("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
    axes = sorted({g.below(x.ndim), g.below(x.ndim)})
    if g.opset >= (13 if op == "ReduceSum" else 18):
        return g.add(op, axes, keepdims=g.below(2))
    g.add(op, axes=axes, keepdims=g.below(2))


@step()
def accumulate(g, x):
    g.add("CumSum", np.int64(g.axis(x)), exclusive=g.below(2), reverse=g.below(2))


@step(steady=False)
def choose(g, x):
    axis = g.axis(x)
    g.one_of(
        lambda: g.add(g.one_of("ArgMax", "ArgMin"), axis=axis, keepdims=g.below(2)),
        lambda: g.add("TopK", [1 + g.below(x.shape[axis])], results=2, axis=axis),
        lambda: g.add("Hardmax", axis=axis),
        lambda: g.add(g.one_of("Round", "Floor", "Ceil", "Sign")),
        lambda: g.add("Mod", g.dtype(0.75), fmod=1),
        lambda: g.add("QuantizeLinear", np.float32(0.02), g.one_of(np.int8(-3), np.uint8(100))),
        lambda: g.add("DynamicQuantizeLinear", results=3),
    )()


@step(steady=False)
def normalize(g, x):
    channels = x.shape[min(1, x.ndim - 1)]
    g.one_of(
        lambda: g.add(g.one_of("Softmax", "LogSoftmax"), axis=g.axis(x)),
        lambda: g.add("LayerNormalization", g.floats(x.shape[-1]), g.floats(x.shape[-1]), epsilon=0.1),
        lambda: g.add("InstanceNormalization", g.floats(channels), g.floats(channels), epsilon=0.1),
        lambda: g.add("BatchNormalization", *(g.floats(channels) for _ in range(3)), 1 + abs(g.floats(channels))),
        lambda: g.add("LpNormalization", axis=g.axis(x), p=g.one_of(1, 2)),
        lambda: g.add("LRN", size=3, alpha=0.1),
    )()


@step()
def elementwise(g, x):
    other = [g.one_of(extent, extent, 1) for extent in x.shape[g.below(x.ndim) :]]
    g.one_of(
        lambda: g.add(g.one_of("Add", "Sub", "Mul", "Max", "PRelu"), g.either(g.floats(*other), g.partner)),
        lambda: g.add(g.one_of("Sum", "Mean"), g.partner(g.floats(*other)), g.floats(*other)),
        lambda: g.add(g.one_of("Sigmoid", "Tanh", "Erf", "Softplus", "Softsign", "Elu", "Selu", "HardSwish", "Mish")),
        lambda: g.add("Gelu", approximate=g.one_of("none", "tanh")),
    )()


@step()
def multiply(g, x):
    weights = g.floats(x.shape[-1], columns := g.one_of(*EXTENTS))
    g.one_of(
        lambda: g.add("MatMul", g.either(weights, g.partner)),
        lambda: g.add("Gemm", g.either(weights.T), g.floats(columns), transB=1, alpha=0.3, beta=-2.0),
        lambda: g.add("Einsum", weights, g.input(g.floats(columns, 3)), equation="...i,ij,jk->k..."),
    )()


@step(3, steady=False)
def recur(g, x):
    op, gates = g.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, count = g.one_of(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    weights = [g.floats(count, gates * 4, depth) / 4 for depth in (x.shape[2], 4)]
    lengths = g.one_of("_", np.int32(g.below(x.shape[0], x.shape[1])) + 1)
    g.add(op, *weights, g.floats(count, gates * 8), lengths, results=2, hidden_size=4, direction=direction)


def computed(g, x, axis):
    """A size that exported models might work out from an extent."""
    n = g.extent(axis)
    if g.below(3):
        op, operand = g.one_of(("Div", 2), ("Mul", 2), ("Add", 1), ("Sub", 3), ("Mod", 3), ("Min", 4), ("Mul", -1))
        return g.aside(op, n, g.one_of([operand], [operand], g.extent(g.axis(x)) if op in ("Add", "Sub") else [3]))
    op, operand = g.one_of(("Mul", 1.5), ("Mul", 0.25), ("Div", 3), ("Div", 2))
    scaled = g.aside(op, g.aside("Cast", n, to=TensorProto.FLOAT), np.float32(operand))
    return g.aside("Cast", g.aside(g.one_of("Floor", "Ceil", "Abs"), scaled), to=TensorProto.INT64)


@step(exact=True, among=SHAPE_STEPS)
def cut_by_sizes(g, x):
    axis = g.axis(x)
    stride = g.one_of(1, 1, 2, -1, -2)
    # Going backwards, ONNX Runtime takes the greatest integer for the axis's start.
    far = 2**63 - 1 if stride > 0 else 2**62
    start, end = (g.one_of(computed(g, x, axis), [g.one_of(0, 1, -1, -3, far, -(2**63))]) for _ in range(2))
    g.add("Slice", start, end, [axis], [stride])


@step(exact=True, among=SHAPE_STEPS)
def move_by_sizes(g, x):
    axis = g.below(x.ndim)
    n = computed(g, x, axis)

    def at(axis, size, count, other):
        return g.aside("Concat", np.full(axis, other), size, np.full(count - axis - 1, other), axis=0)

    g.one_of(
        lambda: g.add("Reshape", g.aside("Concat", g.extent(axis), [-1], axis=0)),
        lambda: g.add("Reshape", g.aside("Concat", [-1], g.extent(-1), g.extent(0), axis=0)),
        lambda: g.add("Expand", at(0, g.aside("Max", n, [0]), x.ndim + 1, 1)),
        lambda: g.add("Tile", at(axis, g.aside("Mod", n, [3]), x.ndim, 1)),
        lambda: g.add("Pad", at(axis + g.below(2) * x.ndim, g.aside("Mod", n, [4]), 2 * x.ndim, 0)),
        lambda: g.add("Gather", g.aside("Div", g.extent(axis), [2]), axis=axis),
        lambda: g.add("Gather", np.int64(g.one_of(0, -1, 2)), axis=axis),
        lambda: g.add("Split", g.aside("Concat", n, g.aside("Sub", g.extent(axis), n), axis=0), results=2, axis=axis),
    )()


@step(4, among=SHAPE_STEPS)
def resize_by_sizes(g, x):
    sizes = g.aside("Concat", g.extent(0), g.extent(1), computed(g, x, 2), computed(g, x, g.one_of(2, 3)), axis=0)
    g.add("Resize", "_", "_", sizes, mode=g.one_of("nearest", "linear"))


@step(among=SHAPE_STEPS)
def count(g, x):
    to, kind = g.one_of((TensorProto.INT64, np.int64), (TensorProto.FLOAT, np.float32))
    start, limit = (g.aside("Cast", g.aside("Squeeze", computed(g, x, -1), [0]), to=to) for _ in range(2))
    steps = g.aside("Range", g.one_of(start, kind(0)), limit, kind(g.one_of(1, 2, -1)))
    g.add("Unsqueeze", [-1])
    g.add("Mul", g.aside("Cast", steps, to=helper.np_dtype_to_tensor_dtype(x.dtype)))


@step(exact=True, among=SHAPE_STEPS)
def branch(g, x):
    def arm(name, op, inputs, **attributes):
        nodes = [node(op, inputs, name := f"{name}{len(g.nodes)}", **attributes)]
        return helper.make_graph(nodes, name, [], [helper.make_empty_tensor_value_info(name)])

    other = g.one_of(arm("no", "Neg", g.name), arm("no", "Concat", f"{g.name} {g.name}", axis=g.axis(x)))
    condition = g.aside("Less", g.extent(g.axis(x)), [g.one_of(2, 6)])
    g.name = g.aside("If", condition, then_branch=arm("yes", "Identity", g.name), else_branch=other)
