"""One script, against LiteRT's interpreter and ours."""

import functools

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import tinsmith
from support import layers
from support.builder import Builder


def model(dtype):
    b = Builder()
    x = b.input((1, 5, 5, 3), dtype, name="x", signature=(-1, 5, 5, 3))
    y = layers.conv(b, x, 4, name="y")
    b.signature("serving_default", {"image": x}, {"features": y})
    return b.build()


def kind_of_error(action):
    try:
        action()
    except (ValueError, RuntimeError) as error:
        return "ValueError" if isinstance(error, ValueError) else "RuntimeError"
    return None


def script(make, dtype):
    interpreter = make(model_content=model(dtype), num_threads=2)
    x = Builder().values((2, 5, 5, 3), dtype).astype(dtype)
    errors = [
        kind_of_error(interpreter.invoke),
        kind_of_error(lambda: interpreter.set_tensor(0, x[:1])),
    ]
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    details = [
        source,
        result,
        interpreter.get_signature_list(),
        len(interpreter.get_tensor_details()),
    ]
    errors += map(
        kind_of_error,
        (
            lambda: interpreter.set_tensor(source["index"], x),
            lambda: interpreter.set_tensor(source["index"], x[:1].astype(np.int64)),
            lambda: interpreter.get_tensor(99),
            lambda: interpreter.get_signature_runner("other"),
            lambda: interpreter.resize_tensor_input(source["index"], [1, 6, 6, 3], strict=True),
            lambda: make(model_content=b"not a model"),
            lambda: make(model_path="missing.tflite"),
            lambda: make(),
        ),
    )
    interpreter.tensor(source["index"])()[:] = x[:1]
    interpreter.invoke()
    outputs = [interpreter.get_tensor(result["index"])]
    interpreter.resize_tensor_input(source["index"], x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(source["index"], x)
    interpreter.invoke()
    interpreter.reset_all_variables()
    details += interpreter.get_output_details()
    outputs += [
        interpreter.get_tensor(result["index"]),
        interpreter.get_signature_runner()(image=x[1:])["features"],
    ]
    return details, errors, outputs


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_script_sees_what_it_sees_in_litert(dtype):
    reference = functools.partial(
        litert.Interpreter, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF
    )
    (details, errors, outputs), theirs = (
        script(tinsmith.Interpreter, dtype),
        script(reference, dtype),
    )
    np.testing.assert_equal(details, theirs[0])
    assert errors == theirs[1]
    assert None not in errors
    for ours, expected in zip(outputs, theirs[2], strict=True):
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-5)
