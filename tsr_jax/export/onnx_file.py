"""The ONNX file, translated from the jaxpr of the one model definition."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime
from onnx import helper

import tsr_jax
from tsr_jax.export import classifier_function
from tsr_jax.export.graph import Graph, Value
from tsr_jax.export.labels import serialize_labels
from tsr_jax.export.rules import RULES
from tsr_jax.inference.classifier import Classifier

OPSET, IR_VERSION = 18, 8  # ONNX Runtime 1.14 and later
INPUT, OUTPUTS = "images", ("probabilities", "known")


def serialize(classifier: Classifier) -> bytes:
    file = convert(
        classifier_function.make_classifier_function(classifier),
        classifier_function.make_input_spec(classifier),
        OUTPUTS,
    )
    metadata = {
        **serialize_labels(classifier),
        "input": "uint8 RGB [N, height, width, 3]: the whole image, resized by Pillow's BILINEAR",
        "temperature": str(classifier.decision_rule.temperature),
        "threshold": str(classifier.decision_rule.threshold),
    }
    helper.set_model_props(file, metadata)
    return file.SerializeToString()


def convert(
    function: Callable[[Any], dict[str, Any]], batch: jax.ShapeDtypeStruct, names: Sequence[str]
) -> onnx.ModelProto:
    """`function` maps one array, whose first axis may be symbolic, to a dict with `names`."""
    jaxpr = jax.make_jaxpr(lambda x: [*map(function(x).get, names)])(batch)
    graph = Graph(RULES, INPUT)
    source = Value(INPUT, batch.shape, batch.dtype)
    outputs = [
        replace(value, name=graph.emit("Identity", value, output=name)).describe()
        for name, value in zip(names, graph.translate(jaxpr, [source]), strict=True)
    ]
    return assemble(graph, source, outputs)


def assemble(graph: Graph, source: Value, outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
    inner = [node for outer in graph.nodes for part in outer.attribute for node in part.g.node]
    used = {name for node in (*graph.nodes, *inner) for name in node.input}
    body = helper.make_graph(
        graph.nodes,
        "tsr_jax",
        [source.describe()],
        outputs,
        [constant for constant in graph.constants if constant.name in used],
        value_info=list(graph.shapes.values()),
    )
    file = helper.make_model(
        body,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="tsr_jax",
        producer_version=tsr_jax.__version__,
    )
    onnx.checker.check_model(file, full_check=True)
    return file


def make_runner(content: bytes) -> Callable[[np.ndarray], Any]:
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {INPUT: images})
