"""A model whose every name and annotation tries to be code."""

import tinsmith
from support import layers
from support.builder import Builder

TEXTS = [
    '*/ #error x /* "\\',
    "??/\n#error trigraph\r\\u000a\\u0022",
    "</script><script>document.title='owned'</script><img src=x "
    "onerror=\"document.title='owned'\">",
    "${x} $(id) `id` ;]] [bold]{{ 7*7 }}{% raw %}",
    "../../up\x1b]0;title\x07\x1b[2J\u202e",
    "int",
    "INT",
    "",
    "模型\0%s%n",
]


def hostile_graph():
    b = Builder()
    inputs = {text: b.input((1, 4), name=text) for text in TEXTS}
    outputs = {text + "'": layers.dense(b, x, 2, name=text + "'") for text, x in inputs.items()}
    b.signature(TEXTS[0], inputs, outputs)
    graph = tinsmith.load(b.build())
    graph.name = graph.description = TEXTS[4]
    for node in (graph, *graph.tensors(), *graph.operators()):
        node.annotations.update({text: text for text in TEXTS})
    return graph
