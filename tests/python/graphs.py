"""Seeded random ONNX graphs. ONNX Runtime gives each node's value as it is added, and a node that it refuses is dropped."""

import numpy as np
from support import model, node, onnx_runtime

STEPS = []
EXTENTS = [1, 2, 3, 5, 6, 7, 11, 14, 18, 29]


def step(rank=None, exact=False, steady=True):
    """Registers a maker of nodes. An `exact` one rounds nothing. One that is not `steady` magnifies rounding errors."""

    def register(make):
        STEPS.append((make, rank, exact, steady))
        return make

    return register


class Graph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs = [], {}, {}
        self.dtype = self.one_of(np.float32, np.float32, np.float32, np.float16)
        self.opset = self.one_of(10, 13, 17, 19, 22, 22, 22)
        self.is_exact = True
        shape = [self.one_of(1, 2), self.one_of(1, 2, 4, 6), self.one_of(*EXTENTS), self.one_of(*EXTENTS)]
        self.name = self.input(self.floats(*shape))
        self.values = [self.inputs[self.name]]
        # ONNX Runtime does not round to f16 between two nodes.
        wanted = 1 if self.dtype == np.float16 else self.one_of(1, 2, 3, 4)
        for _ in range(100):
            if len(self.nodes) < wanted and self.values[0].dtype == self.dtype and 0 < self.values[0].size < 50_000:
                self.try_step(*self.one_of(*STEPS))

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
            self.values, self.is_exact = values, self.is_exact and exact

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

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(value)
        return name

    def either(self, value):
        return self.one_of(self.input, self.constant)(value)

    def add(self, op, *operands, results=1, **attributes):
        """Applies `op` to the latest value, and to further operands: names, or else constants."""
        names = [self.name, *(x if isinstance(x, str) else self.constant(x) for x in operands)]
        outputs = [f"v{len(self.nodes)}_{n}" for n in range(results)]
        self.nodes.append(node(op, " ".join(names), " ".join(outputs), **attributes))
        self.name = outputs[0]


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
    g.add("GridSample", g.input(grid), mode=mode, padding_mode=padding, align_corners=g.below(2))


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
        lambda: g.add("Concat", g.input(g.floats(*x.shape)), axis=axis),
        lambda: g.add("Trilu", np.int64(g.below(5) - 2), upper=g.below(2)),
        lambda: g.add("Gather", g.either(np.subtract(g.below(2 * x.shape[axis], 3), x.shape[axis])), axis=axis),
        lambda: g.add("DepthToSpace", blocksize=2, mode=g.one_of("DCR", "CRD")),
    )()


@step()
def scatter(g, x):
    axis = g.axis(x)
    places = g.random.integers(-x.shape[axis], x.shape[axis], size=x.shape)
    g.add("ScatterElements", g.input(places), g.input(g.floats(*x.shape)), axis=axis, reduction=g.one_of("add", "max"))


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
        lambda: g.add(g.one_of("Add", "Sub", "Mul", "Max", "PRelu"), g.either(g.floats(*other))),
        lambda: g.add(g.one_of("Sum", "Mean"), g.input(g.floats(*other)), g.floats(*other)),
        lambda: g.add(g.one_of("Sigmoid", "Tanh", "Erf", "Softplus", "Softsign", "Elu", "Selu", "HardSwish", "Mish")),
        lambda: g.add("Gelu", approximate=g.one_of("none", "tanh")),
    )()


@step()
def multiply(g, x):
    weights = g.floats(x.shape[-1], columns := g.one_of(*EXTENTS))
    g.one_of(
        lambda: g.add("MatMul", g.either(weights)),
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
