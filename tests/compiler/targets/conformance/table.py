"""Every row by name, and those that each target refuses."""

from tests.compiler.targets.conformance import elementwise, flow_and_text, layers, rearranging, reductions

_MODULES = (elementwise, reductions, rearranging, layers, flow_and_text)
ROWS = {row.name: row for module in _MODULES for row in module.ROWS}

_REFUSED = {
    "onnx": """
        AdjustSaturation, ApproximateEqual, ArgMax/bool, AvgPool/narrower than its stride, ConjugateTranspose,
        Dilation2D, Empty, GRUBlockCell, IRFFT2D, ImageProjectiveTransformV3, InvertPermutation, LinSpace, ListDiff,
        MaxPool/narrower than its stride, NonMaxSuppressionV5/soft_nms_sigma, RFFT2D, RGBToHSV, Rank,
        ResizeArea/any size, ResizeBicubic/any size, Reverse, SparseTensorDenseAdd, StaticRegexFullMatch,
        StaticRegexReplace, StringSplit, StringToHashBucketFast, UniqueV2, UnravelIndex
    """,
    "litert": """
        Add/text, AdjustHue, AdjustSaturation, ApproximateEqual, ArgMax/int64, AsString, CTCGreedyDecoder,
        ConcatV2/text, ConjugateTranspose, Dilation2D, DynamicStitch, FloorDiv/uint8, GRUBlockCell, IRFFT2D,
        ImageProjectiveTransformV3, InvertPermutation, LSTMBlockCell, LinSpace, ListDiff, MatMul/int32,
        MatrixDeterminant, MaxPoolV2, MaxPoolWithArgmax, Maximum/uint8, Pow/int64, RGBToHSV, ResizeArea/any size,
        ResizeBicubic/any size, Reverse, SelectV2/uint8, Sign/int64, SparseTensorDenseAdd, StaticRegexFullMatch,
        StaticRegexReplace, StaticRegexReplace/punctuation, StringJoin, StringLower, StringNGrams, StringNGrams/of rows,
        StringSplit, StringSplitV2, StringSplitV2/at a separator, StringToHashBucketFast, StringToNumber, StringUpper,
        TensorScatterMax, TensorScatterMin, TensorScatterSub, Transpose/moving bool, Transpose/moving int64,
        TruncateMod/int64, UniqueV2, UniqueWithCounts, UnravelIndex
    """,
    "openvino": """
        Add/text, AsString, BiasAddV1, ConcatV2/text,
        Dilation2D, Empty, ImageProjectiveTransformV3, LSTMBlockCell, MatrixDeterminant,
        Rank, ResizeArea/any size, ResizeBicubic/any size, Squeeze/every axis, StaticRegexFullMatch, StaticRegexReplace,
        StaticRegexReplace/punctuation, StringJoin, StringLower, StringNGrams, StringNGrams/of rows, StringSplit,
        StringSplitV2, StringSplitV2/at a separator, StringToHashBucketFast, StringToNumber, StringUpper,
        TensorScatterMax, TensorScatterMin, TensorScatterSub, UniqueV2
    """,
    "tfjs": """
        Add/text, AdjustHue, AdjustSaturation, ApproximateEqual, AsString, BiasAddV1, CTCGreedyDecoder,
        ConjugateTranspose, DynamicStitch, Empty, GRUBlockCell, IRFFT2D, ImageProjectiveTransformV3, InvertPermutation,
        LSTMBlockCell, MatrixDeterminant, MaxPoolV2, RFFT2D, RGBToHSV, ResizeArea/any size, ResizeBicubic/any size,
        SparseTensorDenseAdd, StaticRegexFullMatch, StaticRegexReplace, StaticRegexReplace/punctuation, StringJoin,
        StringLower, StringSplitV2, StringSplitV2/at a separator, StringToNumber, StringUpper, TensorScatterMax,
        TensorScatterMin, TensorScatterSub, UniqueWithCounts, UnravelIndex
    """,
}
REFUSED = {target: [name.strip() for name in names.split(",")] for target, names in _REFUSED.items()}
