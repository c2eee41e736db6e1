"""The speech front end's operators, over their sizes and options, against TFLite Micro."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb

from support import checks, needs
from support.builder import Builder
from tinsmith.reference import Reference

pytestmark = needs.micro
TARGETS = needs.targets("host", "cortex-m0plus", "cortex-m4", slow=("cortex-m55", "arm1176"))


def source(b, shape, dtype):
    return b.input(shape, dtype, scale=None)


def windows(b):
    for length, shift in ((1, 0), (7, 12), (16, 15), (37, 3)):
        taper = b.constant(b.values(length, "int16"), "int16")
        b.op("SignalWindow", [source(b, (2, length), "int16"), taper], shift=shift)


def auto_scales(b):
    for length in (1, 2, 7, 40):
        results = [b.tensor((length,), "int16"), b.tensor((), "int32")]
        b.operator("SignalFftAutoScale", [source(b, (length,), "int16")], results)


def transforms(b):
    for samples, length in ((4, 4), (5, 8), (16, 16), (19, 32), (50, 64), (255, 256), (480, 512)):
        for dtype in ("int16", "int32"):
            options = {"T": getattr(fb.TensorType, dtype.upper()), "fft_length": length}
            b.op("SignalRfft", [source(b, (2, samples), dtype)], shape=(2, length + 2), **options)


def energies(b):
    options = {"start_index": 0, "end_index": 9}
    b.op("SignalEnergy", [source(b, (18,), "int16")], shape=(9,), dtype="uint32", **options)


def filter_banks(b):
    for widths, least in (([4, 8, 4, 12], 0), ([1, 0, 3, 5, 2], 0), ([2, 3, 4], -4096)):
        starts, count = np.cumsum([0, *widths[:-1]]), len(widths) - 1
        sides = b.random.integers(least, 4097, (2, sum(widths)))
        tables = [b.constant(t, "int16") for t in (*sides, starts + 1, starts, widths)]
        inputs = [source(b, (sum(widths) + 1,), "uint32"), *tables]
        b.op("SignalFilterBank", inputs, shape=(count,), dtype="uint64", num_channels=count)


def roots(b):
    for bits in (0, 3):
        inputs = [source(b, (400,), "uint64"), b.constant(bits)]
        b.op("SignalFilterBankSquareRoot", inputs, dtype="uint32")


def subtractions(b):
    for clamping in (False, True):
        b.operator(
            "SignalFilterBankSpectralSubtraction",
            [source(b, (9,), "uint32")],
            [b.tensor((9,), "uint32") for _ in range(2)],
            num_channels=9,
            smoothing=500,
            one_minus_smoothing=2**14 - 500,
            alternate_smoothing=1200,
            alternate_one_minus_smoothing=2**14 - 1200,
            smoothing_bits=6,
            spectral_subtraction_bits=14,
            min_signal_remaining=700,
            clamping=clamping,
        )


def gains(b):
    table = b.constant(b.random.integers(-4000, 4000, 125), "int16")
    inputs = [source(b, (100,), "uint32") for _ in range(2)]
    b.op("SignalPCAN", [*inputs, table], snr_shift=6)


def logarithms(b):
    for bits, scale in ((0, 1), (3, 64), (1, 1600)):
        options = {"input_correction_bits": bits, "output_scale": scale}
        b.op("SignalFilterBankLog", [source(b, (100,), "uint32")], dtype="int16", **options)


def of_every_size(random, shape, dtype, call):
    """Signed inputs get quieter with each call. Unsigned ones hold numbers of any length."""
    limits = np.iinfo(dtype)
    values = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    if limits.min:
        extremes = np.array([limits.min, -limits.max, -5, limits.max], dtype)
        return random.choice(extremes, shape) if call == 0 else values >> 3 * (call - 1)
    if dtype == np.uint64 and call % 2:
        root = values >> random.integers(32, 64, shape, dtype)
        root.flat[:2] = 2**16 - 1, 2**32 - 1
        return root * root + [root * 0, root, root + 1, 2 * root][call // 2]
    return values >> random.integers(0, limits.bits, shape, dtype)


@TARGETS
@pytest.mark.parametrize(
    "layers",
    [
        windows,
        auto_scales,
        transforms,
        energies,
        filter_banks,
        roots,
        subtractions,
        gains,
        logarithms,
    ],
)
def test_equal_to_the_reference(layers, target):
    layers(b := Builder())
    model = b.build()
    reference, built = Reference(model, "tflite-micro"), checks.build(model, target)
    like = checks.random_inputs(built)
    with checks.load(built) as ours:
        for call in range(8):
            inputs = {n: of_every_size(b.random, x.shape, x.dtype, call) for n, x in like.items()}
            if layers is auto_scales:  # The reference overflows at -32768: see the next test.
                inputs = {name: x.clip(-32767, None) for name, x in inputs.items()}
            np.testing.assert_equal(ours.run(inputs), reference.run(inputs))


@TARGETS
def test_a_full_scale_frame_is_left_as_it_is(target):
    """TFLite Micro's 16-bit peak wraps at -32768. Unbounded integers leave no room to scale."""
    b = Builder()
    results = [b.tensor((2,), "int16"), b.tensor((), "int32")]
    b.operator("SignalFftAutoScale", [b.input((2,), "int16", scale=None, name="frame")], results)
    with checks.load(checks.build(b, target)) as model:
        for frame in ([-32768, 5], [5, -32768], [-32768, -5], [-32768, 0]):
            scaled, bits = model.run({"frame": np.int16(frame)}).values()
            assert (scaled.tolist(), int(bits)) == (frame, 0)
