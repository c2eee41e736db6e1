"""Loops and branches for the builder."""


def counted_loop(b, turns, carried, step):
    """Runs `step(body, *tensors)` as often as the int32 scalar `turns` says."""
    start = [b.constant(0), turns, *carried]
    condition, body = b.subgraph(), b.subgraph()
    counter, limit, *_ = (condition.input(t.shape, t.dtype, **t.quantization) for t in start)
    condition.outputs(condition.op("LESS", [counter, limit], dtype="bool"))
    counter, limit, *tensors = (body.input(t.shape, t.dtype, **t.quantization) for t in start)
    body.outputs(body.op("ADD", [counter, body.constant(1)]), limit, *step(body, *tensors))
    results = [b.tensor(t.shape, t.dtype, **t.quantization) for t in start]
    b.operator(
        "WHILE", start, results, cond_subgraph_index=condition.index, body_subgraph_index=body.index
    )
    return results[2:]


def branch(b, condition, given, then, otherwise):
    """Each side maps tensors like `given` to as many of the same kind."""
    indices = []
    for side in (then, otherwise):
        inner = b.subgraph()
        indices.append(
            inner.outputs(
                *side(inner, *(inner.input(t.shape, t.dtype, **t.quantization) for t in given))
            )
        )
    results = [b.tensor(t.shape, t.dtype, **t.quantization) for t in given]
    return b.operator(
        "IF",
        [condition, *given],
        results,
        then_subgraph_index=indices[0],
        else_subgraph_index=indices[1],
    )
