"""The steps that text ops are lowered to, in ONNX's own notation. They are inlined, so a file has standard ops only."""

from typing import Any

TEXT_DOMAIN = "coldchain.text"
TEXT_OPSET = 20
"""The first with ops that join and split strings. No other op that we write has changed its meaning since 18."""

_FUNCTIONS = [
    "Join (x, y) => (joined) { joined = StringConcat(x, y) }",
    "Same (x, y) => (same) { same = Equal(x, y) }",
    """Split <separator> (x) => (parts, counts) {
        parts, counts = StringSplit <delimiter: string = @separator> (x)
    }""",
    """Replace <old> (x, new) => (replaced) {
        parts, counts = StringSplit <delimiter: string = @old> (x)
        width = Shape <start = 1> (parts)
        turns = Squeeze(width)
        nothing = Constant <value_string = ""> ()
        shape = Shape(x)
        empty = Expand(nothing, shape)
        replaced, last = Loop(turns, "", empty, nothing) <
            body = append (int64 place, bool going, string[?] text, string joint)
                => (bool more, string[?] longer, string next_joint) {
                part = Gather <axis = 1> (parts, place)
                addition = StringConcat(joint, part)
                joined = StringConcat(text, addition)
                has_part = Less(place, counts)
                longer = Where(has_part, joined, text)
                more = Identity(going)
                next_joint = Identity(new)
            }
        >
    }""",
]


def with_text_functions(model: Any) -> Any:
    """The model with each call of these functions replaced by its body."""
    from onnx import inliner, parser

    header = f'<domain: "{TEXT_DOMAIN}", opset_import: ["": {TEXT_OPSET}]>'
    model.functions.extend(parser.parse_function(f"{header} {text}") for text in _FUNCTIONS)
    model.opset_import[0].version, model.ir_version = TEXT_OPSET, max(model.ir_version, 9)
    model.opset_import.add(domain=TEXT_DOMAIN, version=1)
    inlined = inliner.inline_local_functions(model)
    standard = [item for item in inlined.opset_import if item.domain != TEXT_DOMAIN]
    del inlined.opset_import[:]
    inlined.opset_import.extend(standard)
    return inlined
