"""Every row by name, and those that each target refuses."""

from tests.compiler.targets.conformance import elementwise, flow_and_text, layers, rearranging, reductions

_MODULES = (elementwise, reductions, rearranging, layers, flow_and_text)
ROWS = {row.name: row for module in _MODULES for row in module.ROWS}

_REFUSED = {
    "onnx": """
        AdjustSaturation, ApproximateEqual, ArgMax/bool, AvgPool/narrower than its stride, ConjugateTranspose,
        Dilation2D, Empty, Equal/text, GRUBlockCell, IRFFT2D, ImageProjectiveTransformV3, InvertPermutation,
        LeftShift/int64, LinSpace, ListDiff, MaxPool/narrower than its stride,
        NonMaxSuppressionV5/soft_nms_sigma, RFFT2D, RGBToHSV, Rank, ResizeArea/any size, ResizeBicubic/any size,
        Reverse, RightShift/int64, SparseTensorDenseAdd, StaticRegexFullMatch, StaticRegexReplace, StringJoin,
        StringLower, StringNGrams, StringSplit, StringSplitV2, StringToHashBucketFast, StringUpper, UniqueV2,
        UnravelIndex
    """,
    "litert": """
        AdjustHue, AdjustSaturation, ApproximateEqual, ArgMax/int64, AsString, Bincount, BitwiseAnd/int32,
        BitwiseAnd/int64, BitwiseOr/int32, BitwiseOr/int64, BitwiseXor/int64, CTCGreedyDecoder, ConcatV2/text,
        ConjugateTranspose, Dilation2D, DynamicStitch, FloorDiv/uint8, GRUBlockCell, IRFFT2D,
        ImageProjectiveTransformV3, Invert/int32, Invert/int64, InvertPermutation, LSTMBlockCell,
        LeftShift/int32, LeftShift/int64, LinSpace, ListDiff, MatMul/int32, MatrixDeterminant, MaxPoolV2,
        MaxPoolWithArgmax, Maximum/uint8, Pow/int64, RGBToHSV, RaggedGather, RaggedRange, RaggedTensorToSparse,
        RaggedTensorToTensor, ResizeArea/any size, ResizeBicubic/any size, Reverse, RightShift/int64,
        SegmentMax, SegmentMin, SegmentProd, SelectV2/uint8, Sign/int64,
        SparseSegmentMeanWithNumSegments, SparseSegmentSqrtNWithNumSegments, SparseSegmentSumWithNumSegments,
        SparseTensorDenseAdd, StaticRegexFullMatch, StaticRegexReplace, StringJoin, StringLower, StringNGrams,
        StringSplit, StringSplitV2, StringToHashBucketFast, StringToNumber, StringUpper, TensorScatterMax,
        TensorScatterMin, TensorScatterSub, Transpose/moving bool, Transpose/moving int64, TruncateMod/int64,
        UniqueV2, UniqueWithCounts, UnravelIndex
    """,
    "openvino": """
        AsString, BiasAddV1, Dilation2D, Empty, Equal/text, ImageProjectiveTransformV3, LSTMBlockCell,
        MatrixDeterminant, RaggedGather, RaggedRange, RaggedTensorToSparse, RaggedTensorToTensor, Rank,
        ResizeArea/any size, ResizeBicubic/any size, SegmentMin, SegmentProd, SparseSegmentMeanWithNumSegments,
        SparseSegmentSqrtNWithNumSegments, SparseSegmentSumWithNumSegments, Squeeze/every axis,
        StaticRegexFullMatch, StaticRegexReplace, StringJoin, StringLower, StringNGrams, StringSplit,
        StringSplitV2, StringToHashBucketFast, StringToNumber, StringUpper, TensorScatterMax, TensorScatterMin,
        TensorScatterSub, UniqueV2, UnsortedSegmentMin, UnsortedSegmentProd
    """,
    "tfjs": """
        AdjustHue, AdjustSaturation, ApproximateEqual, AsString, BiasAddV1, BitwiseAnd/int32, BitwiseAnd/int64,
        BitwiseOr/int32, BitwiseOr/int64, BitwiseXor/int32, BitwiseXor/int64, CTCGreedyDecoder,
        ConjugateTranspose, DynamicStitch, Empty, GRUBlockCell, IRFFT2D,
        ImageProjectiveTransformV3, Invert/int32, Invert/int64, InvertPermutation, LSTMBlockCell,
        LeftShift/int32, LeftShift/int64, MatrixDeterminant, MaxPoolV2, RFFT2D, RGBToHSV, RaggedGather,
        RaggedRange, RaggedTensorToSparse, RaggedTensorToTensor, ResizeArea/any size, ResizeBicubic/any size,
        RightShift/int32, RightShift/int64, SegmentMax, SegmentMin, SegmentProd,
        SparseSegmentMeanWithNumSegments, SparseSegmentSqrtNWithNumSegments, SparseSegmentSumWithNumSegments,
        SparseTensorDenseAdd, StaticRegexFullMatch, StaticRegexReplace, StringJoin, StringLower, StringSplitV2,
        StringToNumber, StringUpper, TensorScatterMax, TensorScatterMin, TensorScatterSub, UniqueWithCounts,
        UnravelIndex, UnsortedSegmentMax, UnsortedSegmentMin, UnsortedSegmentProd
    """,
}
REFUSED = {target: [name.strip() for name in names.split(",")] for target, names in _REFUSED.items()}
