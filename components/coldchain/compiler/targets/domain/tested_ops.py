"""The ops that a converted file may be made of. A converter may know others, but not as TensorFlow does."""

from coldchain.compiler.graph.node import op_set

TESTED_OPS = op_set("""
    Abs Acos Acosh Add AddN AddV2 AdjustContrastv2 AdjustHue AdjustSaturation All Angle Any ApproximateEqual ArgMax
    ArgMin AsString Asin Asinh Atan Atan2 Atanh AudioSpectrogram AvgPool AvgPool3D BatchMatMul BatchMatMulV2
    BatchMatMulV3 BatchToSpaceND BiasAdd BiasAddV1 Bincount BitwiseAnd BitwiseOr BitwiseXor BlockLSTM BlockLSTMV2
    BroadcastArgs BroadcastTo Bucketize CTCGreedyDecoder Cast Ceil CheckNumerics ClipByValue CombinedNonMaxSuppression
    Complex ComplexAbs Concat ConcatV2 Conj ConjugateTranspose Conv2D Conv2DBackpropInput Conv3D Conv3DBackpropInputV2
    Cos Cosh CropAndResize Cumprod Cumsum DenseBincount DepthToSpace DepthwiseConv2dNative Dilation2D Div DivNoNan
    DynamicPartition DynamicStitch Einsum Elu Empty EnsureShape Equal Erf Erfc EuclideanNorm Exp ExpandDims Expm1
    ExtractImagePatches FFT FFT2D FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel Fill
    Floor FloorDiv FloorMod FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 GRUBlockCell Gather GatherNd GatherV2
    Greater GreaterEqual HSVToRGB IFFT IFFT2D IRFFT IRFFT2D Imag Inv Invert InvertPermutation IsFinite IsInf IsNan
    L2Loss LRN LSTMBlockCell LeakyRelu LeftShift Less LessEqual LinSpace ListDiff Log Log1p LogSoftmax LogicalAnd
    LogicalNot LogicalOr LowerBound MatMul MatrixBandPart MatrixDeterminant MatrixDiag MatrixDiagPart MatrixDiagPartV3
    MatrixDiagV3 MatrixSetDiagV3 Max MaxPool MaxPool3D MaxPoolV2 MaxPoolWithArgmax Maximum Mean Mfcc Min Minimum
    MirrorPad Mul MulNoNan Neg NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4
    NonMaxSuppressionV5 NotEqual OneHot OnesLike Pack Pad PadV2 ParallelDynamicStitch Pow Prod RFFT RFFT2D RGBToHSV
    RaggedBincount RaggedGather RaggedRange RaggedTensorToSparse RaggedTensorToTensor Range Rank Real RealDiv Reciprocal
    Relu Relu6 Reshape ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor Reverse ReverseSequence ReverseV2
    RightShift Rint Roll Round Rsqrt ScaleAndTranslate ScatterNd SegmentMax SegmentMean SegmentMin SegmentProd
    SegmentSum Select SelectV2 Selu Shape ShapeN Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyWithLogits
    Softplus Softsign SpaceToBatchND SpaceToDepth SparseBincount SparseCross SparseFillEmptyRows SparseReshape
    SparseSegmentMean SparseSegmentMeanWithNumSegments SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments
    SparseSegmentSum SparseSegmentSumWithNumSegments SparseSoftmaxCrossEntropyWithLogits SparseTensorDenseAdd
    SparseTensorDenseMatMul SparseToDense Split SplitV Sqrt Square SquaredDifference Squeeze StatelessCase StatelessIf
    StatelessWhile StaticRegexReplace StridedSlice StringJoin StringLower StringNGrams StringSplit StringSplitV2
    StringToHashBucketFast StringToNumber StringUpper Sub Sum Tan Tanh TensorListSetItem TensorListStack
    TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate Tile TopKV2 Transpose
    TruncateDiv TruncateMod Unique UniqueV2 UniqueWithCounts Unpack UnravelIndex UnsortedSegmentMax UnsortedSegmentMin
    UnsortedSegmentProd UnsortedSegmentSum UpperBound Where Xdivy XlaDynamicUpdateSlice Xlog1py Xlogy ZerosLike
""")
"""Each has a row in the conformance table, which tests it on every target that takes it."""
STRUCTURAL_OPS = op_set("""
    Const EmptyTensorList Identity IdentityN If Placeholder PlaceholderWithDefault PreventGradient Snapshot StopGradient
    TensorListConcatV2 TensorListFromTensor TensorListGather TensorListGetItem TensorListLength TensorListPushBack
    TensorListReserve TensorListResize While
""")
"""These only hold or hand on values."""
RANDOM_OPS = frozenset({"Multinomial", "RandomShuffle", "RandomStandardNormal", "RandomUniform", "RandomUniformInt"})
"""These have no one right answer, and the check calls a model that uses them inconclusive."""
