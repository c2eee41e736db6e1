"""Layers with random weights, scaled so that their outputs use the range of their type."""

import math

import numpy as np

from support.builder import NONE, RELU, RELU6, SAME, VALID


def weights(b, x, shape, axis, *, extreme=False, per_channel=True, bias=True, kind=None):
    """The filter, the bias, and the output's quantisation. `kind` is the filter's own type."""
    channels = shape[axis]
    depth = math.prod(shape) // channels
    if x.dtype == "float32" and kind in (None, "float16"):
        values = b.random.standard_normal(shape) / math.sqrt(depth)
        filter = b.constant(values, kind or "float32")
        filter = b.op("DEQUANTIZE", [filter], dtype="float32") if kind else filter
        return filter, b.constant(b.values([channels], "float32"), "float32") if bias else None, {}
    most = 7 if kind == "int4" else 127
    values = (
        b.random.choice([-most, most], shape)
        if extreme
        else b.random.integers(-most, most + 1, shape)
    )
    if extreme:
        np.moveaxis(values, axis, 0)[:2] = np.reshape(
            [most, -most][:channels], (-1,) + (1,) * (len(shape) - 1)
        )
    is_each = per_channel and x.dtype != "uint8"
    scale = b.scales(1 / most / math.sqrt(depth), channels if is_each else 1)
    if x.dtype == "uint8":
        values = (
            values
            if extreme
            else (values + b.random.permutation(values.ravel()).reshape(shape)) // 2
        )
        filter = b.constant(values + 128, "uint8", scale=scale, zero=b.between(110, 140))
    elif kind == "int4":
        nibbles = np.append(values.ravel() & 15, [0] * (values.size % 2)).astype(np.uint8)
        filter = b.tensor(
            shape, "int4", scale, axis=axis, data=(nibbles[::2] | nibbles[1::2] << 4).tobytes()
        )
    else:
        filter = b.constant(values, "int8", scale=scale, axis=axis)
    if x.dtype == "float32":
        return filter, b.constant(b.values([channels], "float32"), "float32") if bias else None, {}
    sums = b.random.standard_normal(channels) / (scale * x.scale)
    offsets = b.constant(
        sums, "int64" if x.dtype == "int16" else "int32", scale=scale * np.float32(x.scale)
    )
    output = b.quantization(x.dtype, 12 if extreme else 4)
    return filter, offsets if bias else None, output


def _size(size, taps, stride, dilation, padding):
    return -(-(size - (padding == VALID) * (taps - 1) * dilation) // stride)


def _sliding(
    b,
    kind,
    x,
    filter,
    bias,
    output,
    channels,
    taps,
    stride,
    dilation,
    padding,
    activation,
    **options,
):
    if activation in (RELU, RELU6) and x.dtype == "int8" and b.pick(True, True, False):
        output = {**output, "zero": -128}
    sizes = (
        _size(*axis, padding) for axis in zip(x.shape[1:3], taps, stride, dilation, strict=True)
    )
    return b.op(
        kind,
        [x, filter, bias],
        shape=(x.shape[0], *sizes, channels),
        padding=padding,
        stride_h=stride[0],
        stride_w=stride[1],
        dilation_h_factor=dilation[0],
        dilation_w_factor=dilation[1],
        fused_activation_function=activation,
        **output,
        **options,
    )


def conv(
    b,
    x,
    channels,
    taps=(3, 3),
    stride=(1, 1),
    dilation=(1, 1),
    padding=SAME,
    activation=NONE,
    groups=1,
    name=None,
    **details,
):
    found = weights(b, x, (channels, *taps, x.shape[3] // groups), 0, **details)
    return _sliding(
        b, "CONV_2D", x, *found, channels, taps, stride, dilation, padding, activation, name=name
    )


def depthwise(
    b,
    x,
    multiplier=1,
    taps=(3, 3),
    stride=(1, 1),
    dilation=(1, 1),
    padding=SAME,
    activation=NONE,
    **details,
):
    channels = x.shape[3] * multiplier
    found = weights(b, x, (1, *taps, channels), 3, **details)
    return _sliding(
        b,
        "DEPTHWISE_CONV_2D",
        x,
        *found,
        channels,
        taps,
        stride,
        dilation,
        padding,
        activation,
        depth_multiplier=multiplier,
    )


def transpose_conv(
    b, x, channels, taps=(3, 3), stride=(2, 2), padding=SAME, activation=NONE, **details
):
    filter, bias, output = weights(b, x, (channels, *taps, x.shape[3]), 0, **details)
    sizes = (
        n * s + (padding == VALID) * max(k - s, 0)
        for n, k, s in zip(x.shape[1:3], taps, stride, strict=True)
    )
    shape = (x.shape[0], *sizes, channels)
    inputs = [b.constant(shape), filter, x, *[bias] * (bias is not None)]
    options = {
        "padding": padding,
        "stride_h": stride[0],
        "stride_w": stride[1],
        "fused_activation_function": activation,
    }
    return b.op("TRANSPOSE_CONV", inputs, x, shape=shape, **output, **options)


def dense(b, x, channels, activation=NONE, keep=False, name=None, **details):
    filter, bias, output = weights(b, x, (channels, x.shape[-1]), 0, **details)
    shape = (*x.shape[:-1], channels) if keep else (math.prod(x.shape[:-1]), channels)
    options = {"fused_activation_function": activation, "keep_num_dims": keep}
    return b.op("FULLY_CONNECTED", [x, filter, bias], shape=shape, name=name, **output, **options)


def pool(b, kind, x, taps=(2, 2), stride=(2, 2), padding=VALID, activation=NONE):
    sizes = (_size(*axis, 1, padding) for axis in zip(x.shape[1:3], taps, stride, strict=True))
    window = {
        "filter_height": taps[0],
        "filter_width": taps[1],
        "stride_h": stride[0],
        "stride_w": stride[1],
    }
    return b.op(
        kind,
        [x],
        shape=(x.shape[0], *sizes, x.shape[3]),
        padding=padding,
        fused_activation_function=activation,
        **window,
    )


def add(b, x, y, kind="ADD", **options):
    shape = np.broadcast_shapes(x.shape, y.shape)
    return b.op(kind, [x, y], shape=shape, **b.quantization(x.dtype, 8), **options)


def softmax(b, x, beta=1.0, name=None):
    output = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (1 / 32768, 0)}.get(
        x.dtype, (None, 0)
    )
    return b.op("SOFTMAX", [x], scale=output[0], zero=output[1], beta=beta, name=name)


def lstm(b, x, cells, time_major=False):
    batch, is_float = x.shape[time_major], x.dtype == "float32"
    hidden = (
        {}
        if is_float
        else {"scale": 1 / 128, "zero": b.between(-3, 3)}
        if x.dtype == "int8"
        else {"scale": 2**-15, "zero": 0}
    )
    state = b.tensor((batch, cells), x.dtype, **hidden, variable=True)
    cell = b.tensor(
        (batch, cells),
        "float32" if is_float else "int16",
        None if is_float else 2**-12,
        variable=True,
    )
    forward = [weights(b, x, (cells, x.shape[2]), 0, per_channel=False) for _ in range(4)]
    recurrent = [weights(b, state, (cells, cells), 0, per_channel=False)[0] for _ in range(4)]
    inputs = [
        x,
        *(w for w, _, _ in forward),
        *recurrent,
        None,
        None,
        None,
        *(bias for _, bias, _ in forward),
        None,
        None,
        state,
        cell,
        *[None] * 4,
    ]
    inner = (
        []
        if is_float
        else [b.tensor((0,), "float32") for _ in range(4)] + [b.tensor((0,), x.dtype, **hidden)]
    )
    return b.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        shape=(*x.shape[:2], cells),
        **hidden,
        intermediates=inner,
        fused_activation_function=4,
        time_major=time_major,
        cell_clip=b.pick(0.0, 1.5),
    )


def svdf(b, x, units, rank, memory, state_type="int16"):
    filters, is_float = units * rank, x.dtype == "float32"
    feature = weights(b, x, (filters, x.shape[1]), 0, per_channel=False)[0]
    dtype = "float32" if is_float else state_type
    state_scale, time_scale = (
        (None, None) if is_float else (6 / np.iinfo(dtype).max, 0.3 / np.iinfo(dtype).max)
    )
    state = b.tensor((x.shape[0], filters * memory), dtype, state_scale, variable=True)
    time = b.constant(
        b.values((filters, memory), dtype) / (1 if is_float else 4), dtype, scale=time_scale
    )
    bias = (
        b.constant(b.values([units], "float32"), "float32")
        if is_float
        else b.constant(b.values([units], "int32"), scale=state_scale * time_scale)
    )
    return b.op(
        "SVDF",
        [x, feature, time, bias, state],
        shape=(x.shape[0], units),
        **b.quantization(x.dtype, 1),
        rank=rank,
        fused_activation_function=RELU,
    )


def small_cnn(b, dtype="int8", size=12):
    """Convolutions, a residual add, a global pool and a classifier."""
    x = conv(b, b.input((1, size, size, 3), dtype, name="image"), 8, activation=RELU, name="stem")
    x = add(b, x, conv(b, depthwise(b, x, activation=RELU6), 8, (1, 1), name="block"))
    x = conv(b, x, 12, stride=(2, 2), activation=RELU, name="down")
    x = pool(b, "AVERAGE_POOL_2D", x, x.shape[1:3])
    softmax(b, dense(b, x, 5, name="logits"), name="scores")
    return b
