"""Rows for products, convolutions, pooling, resizing, recurrent layers and suppression."""

from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from tests.compiler.targets.conformance.rows import INF, NAN, floats, integers, row, spoiled
from tests.models import normal
from tests.saving import v1

raw = tf.raw_ops

_IMAGES = floats(2, 6, 7, 4, free=(0, 1), sizes=(0, 1, 2, 3, 4, 5, 9))
_FIXED_IMAGES = floats(2, 6, 7, 4)
_VOLUMES = floats(1, 4, 5, 3, 2, free=(0, 1), sizes=(0, 1, 2, 5))
_COLOURS = [
    np.float32(np.random.default_rng(0).uniform(size=(2, 3, 5, 3))),
    np.zeros((0, 3, 5, 3), "f"),
    np.round(np.abs(normal(1, 3, 5, 3))).clip(0, 1),
    np.full((1, 3, 5, 3), NAN, "f"),
]
_HEIGHTS = [normal(1, height, 3, 1) for height in (28, 1, 2, 3, 7, 14, 26, 52, 76, 100, 224, 416, 480, 500, 960, 1080)]
_SEQUENCES = floats(2, 5, 3, free=(0, 1), sizes=(0, 1, 4))
_RECORDINGS = floats(400, 2, sizes=(29, 100, 149, 150))
_SIGNALS = floats(2, 16)
_CORNERS = {"half_pixel_centers": True}, {"align_corners": True}, {}


def _resizes(name, images=_HEIGHTS, sizes=((14, 14), (112, 3), (224, 2), (299, 3), (1, 1))):
    def build(x, options):
        return [getattr(raw, name)(images=x, size=size, **options) for size in sizes]

    for options in _CORNERS:
        yield row(
            f"{name}/{next(iter(options), 'plain')}",
            lambda x, options=options: build(x, options),
            images,
            tolerance=5e-4,
        )


def _layer(name, layer, calls=_SEQUENCES):
    """The layer with seeded weights that are constants."""

    def build(x):
        if not layer.built:
            layer.build(x.shape)
        weights = [
            tf.constant(normal(*item.shape, seed=index) / 2) for index, item in enumerate(layer.trainable_variables)
        ]
        state = [tf.zeros(item.shape, item.dtype) for item in layer.non_trainable_variables]
        return layer.stateless_call(weights, state, x)[0]

    return row(name, build, calls)


def _block_lstm(op):
    def build(x):
        x = tf.transpose(x, [1, 0, 2])
        state, peepholes = tf.zeros([tf.shape(x)[1], 2]), dict.fromkeys(("wci", "wcf", "wco"), normal(2))
        return op(
            seq_len_max=tf.shape(x, tf.int64)[0],
            x=x,
            cs_prev=state,
            h_prev=state,
            w=normal(5, 8),
            b=normal(8),
            **peepholes,
        ).h

    return build


def _lstm_cell(x):
    peepholes = dict.fromkeys(("wci", "wcf", "wco"), normal(2))
    return raw.LSTMBlockCell(x=x, cs_prev=x[:, :2], h_prev=x[:, 1:], w=normal(5, 8), b=normal(8), **peepholes).h


def _gru_cell(x):
    return raw.GRUBlockCell(x=x, h_prev=x[:, 1:], w_ru=normal(5, 4), w_c=normal(5, 2), b_ru=normal(4), b_c=normal(2)).h


def _transposed(x, stride, padding, taps):
    size = tf.shape(x)[1:3] * stride + (max(taps - stride, 0) if padding == "VALID" else 0)
    return tf.nn.conv2d_transpose(x, normal(taps, taps, 2, 4), [tf.shape(x)[0], size[0], size[1], 2], stride, padding)


def _batch_norm(op, training):
    statistics = {"mean": [], "variance": []} if training else {"mean": normal(4), "variance": normal(4) ** 2}
    return lambda x: op(x=x, scale=normal(4, seed=1), offset=normal(4, seed=2), is_training=training, **statistics).y


def _layer_norm(x):
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5) * normal(8) + normal(8, seed=1)


def _detections():
    random = np.random.default_rng(0)
    corners = random.uniform(0, 0.6, (12, 2))
    boxes, scores = (
        np.float32(np.hstack([corners, corners + random.uniform(0.2, 0.4, (12, 2))])),
        np.float32(random.uniform(0, 1, 12)),
    )
    unit, far = [0, 0, 1, 1], [5, 5, 6, 6]
    special = [
        ([[0, 0, 1, 2], unit, far], [0.9, 0.8, 0.7]),  # an overlap of exactly one half
        ([unit, far], [0.25, 0.9]),  # a score at the threshold
        ([unit, unit, far, far], [0.5] * 4),
        ([[0, 0, 0, 1], [0, 0, 0, 1], unit], [0.9, 0.8, 0.7]),  # no area
        ([[1, 1, 0, 0], unit], [0.9, 0.8]),  # corners the other way round
        ([unit], [0.1]),
        ([unit, far], [INF, -INF]),
    ]
    odd = [
        (boxes[:0], scores[:0]),
        (boxes, spoiled(scores, NAN)),
        (spoiled(boxes, NAN), scores),
        (spoiled(boxes, INF), scores),
    ]
    return [(boxes, scores), *odd, *((np.float32(a), np.float32(b)) for a, b in special)]


def _suppression(name, **options):
    def build(boxes, scores):
        return getattr(raw, name)(boxes=boxes, scores=scores, max_output_size=6, iou_threshold=0.5, **options)

    return row(
        name + "".join(f"/{key}" for key, value in options.items() if value and key != "score_threshold"),
        build,
        _detections(),
    )


def _combined(boxes, scores):
    return tf.image.combined_non_max_suppression(
        boxes[None, :, None], tf.stack([scores, scores * 0.77], 1)[None], 4, 6, 0.5, 0.25
    )


def _crops(method):
    boxes = [[0.1, 0.2, 0.8, 0.9]], [], [[0, 0, 1, 1]], [[-0.3, 0, 1.4, 1]], [[0.9, 0.9, 0.1, 0.2]], [[0.5] * 4]
    calls = [(normal(1, 6, 7, 2), np.float32(item).reshape(-1, 4)) for item in boxes]
    return row(
        f"CropAndResize/{method}",
        lambda x, boxes: [
            tf.image.crop_and_resize(x, boxes, tf.zeros(tf.shape(boxes)[:1], tf.int32), size, method)
            for size in ([3, 4], [1, 1])
        ],
        calls,
    )


def _warped(x):
    return raw.ImageProjectiveTransformV3(
        images=x,
        transforms=[[1, 0.1, 0.5, 0, 1, -1, 0, 0]],
        output_shape=[6, 7],
        fill_value=0.0,
        interpolation="BILINEAR",
    )


def _parts(z):
    return [tf.math.real(z), tf.math.imag(z)]


def _complex(x):
    return tf.complex(x, x[:, ::-1])


def _mfcc(x):
    power = raw.AudioSpectrogram(input=x, window_size=100, stride=50, magnitude_squared=True)
    return raw.Mfcc(spectrogram=power, sample_rate=8000, filterbank_channel_count=10, dct_coefficient_count=6)


def _greedy(x):
    x = tf.transpose(x, [1, 0, 2])
    return raw.CTCGreedyDecoder(
        inputs=x, sequence_length=tf.fill(tf.shape(x)[1:2], tf.shape(x)[0]), merge_repeated=True
    )[:2]


_PLANES = floats(2, 4, 8)

_ROWS = [
    row(
        "MatMul",
        lambda x: [x @ normal(6, 5), tf.matmul(x, x, transpose_b=True), tf.matmul(x, x, transpose_a=True)],
        floats(3, 6),
    ),
    row(
        "MatMul/dense layers",
        lambda x: tf.nn.softmax(tf.nn.relu(x @ normal(6, 9) + normal(9)) @ normal(9, 4)),
        floats(3, 6),
    ),
    row(
        "MatMul/missing values filled",
        lambda x: tf.nn.relu(tf.where(tf.math.is_nan(x), 0.5, x) @ normal(6, 9)),
        floats(3, 6),
    ),
    row("MatMul/after a logarithm", lambda x: tf.nn.relu(tf.math.log(x + 4) @ normal(6, 9)), floats(3, 6)),
    row("MatMul/after pooling", lambda x: tf.nn.relu(tf.reduce_mean(x, 1) @ normal(3, 4)), _SEQUENCES),
    row("MatMul/int32", lambda x: x @ np.int32(normal(6, 5) * 2), integers("int32", 3, 6)),
    row("BatchMatMul", lambda x: raw.BatchMatMul(x=x, y=x, adj_y=True), _SEQUENCES),
    row(
        "BatchMatMulV2",
        lambda x: [x @ normal(3, 4), tf.matmul(x, x, adjoint_a=True), x[:, None] @ normal(2, 3, 4)],
        _SEQUENCES,
    ),
    row("BatchMatMulV3", lambda x: raw.BatchMatMulV3(x=x, y=normal(3, 4), Tout=tf.float32), _SEQUENCES),
    row("Einsum", lambda x: [tf.einsum("bti,ij->bjt", x, normal(3, 4)), tf.einsum("bti,bsi->bts", x, x)], _SEQUENCES),
    row("MatrixDeterminant", tf.linalg.det, floats(2, 3, 3)),
    row("Conv2D", lambda x: [tf.nn.conv2d(x, normal(3, 2, 4, 2), stride, "SAME") for stride in (1, 2, 3)], _IMAGES),
    row(
        "Conv2D/valid",
        lambda x: tf.nn.relu(tf.nn.conv2d(x, normal(3, 2, 4, 2), 2, "VALID")),
        [x for x in _IMAGES if x.shape[1] > 2],
    ),
    row("Conv2D/narrower than its stride", lambda x: tf.nn.conv2d(x, normal(1, 2, 4, 2), 3, "SAME"), _IMAGES),
    row("Conv2D/grouped and dilated", lambda x: tf.nn.convolution(x, normal(3, 2, 4), dilations=2), floats(2, 8, 4)),
    row("Conv2D/dilated", lambda x: tf.nn.conv2d(x, normal(3, 2, 4, 2), 1, "SAME", dilations=2), _IMAGES),
    row(
        "DepthwiseConv2dNative",
        lambda x: [tf.nn.depthwise_conv2d(x, normal(3, 2, 4, 2), [1, step, step, 1], "SAME") for step in (1, 2)],
        _IMAGES,
    ),
    row(
        "Conv2DBackpropInput",
        lambda x: [_transposed(x, 2, "SAME", 3), _transposed(x, 2, "VALID", 3), _transposed(x, 3, "SAME", 4)],
        _IMAGES,
    ),
    row("Conv3D", lambda x: tf.nn.conv3d(x, normal(3, 2, 2, 2, 3), [1, 2, 1, 2, 1], "SAME"), _VOLUMES),
    row(
        "Conv3DBackpropInputV2",
        lambda x: tf.nn.conv3d_transpose(
            x, normal(3, 2, 2, 3, 2), [tf.shape(x)[0], tf.shape(x)[1] * 2, 10, 6, 3], 2, "SAME"
        ),
        _VOLUMES,
    ),
    *(
        row(f"{name}/{kind}", lambda x, pool=pool, window=window: pool(x, *window), _IMAGES)
        for name, pool in (("MaxPool", tf.nn.max_pool2d), ("AvgPool", tf.nn.avg_pool2d))
        for kind, window in {
            "same": (3, 2, "SAME"),
            "valid": (2, 2, "VALID"),
            "narrower than its stride": (2, 3, "SAME"),
        }.items()
    ),
    row(
        "MaxPoolV2", lambda x: raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME"), _IMAGES
    ),
    row("MaxPoolWithArgmax", lambda x: tf.nn.max_pool_with_argmax(x, 2, 2, "SAME"), _FIXED_IMAGES),
    row("MaxPool3D", lambda x: tf.nn.max_pool3d(x, 2, 2, "SAME"), _VOLUMES),
    row("AvgPool3D", lambda x: tf.nn.avg_pool3d(x, 2, 2, "SAME"), _VOLUMES),
    row("Dilation2D", lambda x: tf.nn.dilation2d(x, normal(2, 2, 4), [1] * 4, "SAME", "NHWC", [1] * 4), _IMAGES),
    row(
        "ExtractImagePatches",
        lambda x: tf.image.extract_patches(x, [1, 3, 3, 1], [1, 2, 2, 1], [1] * 4, "SAME"),
        _IMAGES,
    ),
    row("LRN", lambda x: tf.nn.lrn(x, 1, 1.0, 0.5, 0.75), _FIXED_IMAGES),
    *(
        row(name, _batch_norm(getattr(raw, name), False), _IMAGES)
        for name in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
    ),
    row("FusedBatchNormV3/training", _batch_norm(raw.FusedBatchNormV3, True), _IMAGES),
    row("Rsqrt/layer norm", _layer_norm, [*floats(3, 8), normal(3, 8) + 100], tolerance=2e-4),
    *_resizes("ResizeNearestNeighbor"),
    *_resizes("ResizeBilinear"),
    row("ResizeNearestNeighbor/fixed size", lambda x: tf.image.resize(x, [112, 14], "nearest"), floats(2, 480, 26, 1)),
    row("ResizeNearestNeighbor/doubled", lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"), _IMAGES),
    row(
        "ResizeBilinear/fixed size",
        lambda x: [tf.image.resize(x, [12, 14]), v1.image.resize_bilinear(x, [1, 3])],
        _FIXED_IMAGES,
    ),
    *(
        row(name, lambda x, method=method: tf.image.resize(x, [9, 5], method), _FIXED_IMAGES)
        for name, method in {"ResizeBicubic": "bicubic", "ResizeArea": "area", "ScaleAndTranslate": "lanczos3"}.items()
    ),
    row("ResizeBicubic/any size", lambda x: tf.image.resize(x, [14, 5], "bicubic"), _HEIGHTS),
    row("ResizeArea/any size", lambda x: tf.image.resize(x, [14, 5], "area"), _HEIGHTS),
    _crops("bilinear"),
    _crops("nearest"),
    row("ImageProjectiveTransformV3", _warped, _FIXED_IMAGES),
    row("AdjustContrastv2", lambda x: tf.image.adjust_contrast(x, 1.5), _COLOURS),
    row("AdjustHue", lambda x: tf.image.adjust_hue(x, 0.2), _COLOURS),
    row("AdjustSaturation", lambda x: tf.image.adjust_saturation(x, 1.5), _COLOURS),
    row("RGBToHSV", tf.image.rgb_to_hsv, _COLOURS),
    row("HSVToRGB", tf.image.hsv_to_rgb, _COLOURS),
    _layer("StatelessWhile/LSTM", keras.layers.LSTM(4)),
    _layer("StatelessWhile/GRU", keras.layers.GRU(4, return_sequences=True)),
    _layer("StatelessWhile/masked LSTM", keras.Sequential([keras.layers.Masking(), keras.layers.LSTM(4)])),
    row("BlockLSTM", _block_lstm(raw.BlockLSTM), _SEQUENCES),
    row("BlockLSTMV2", _block_lstm(raw.BlockLSTMV2), _SEQUENCES),
    row("LSTMBlockCell", _lstm_cell, floats(2, 3)),
    row("GRUBlockCell", _gru_cell, floats(2, 3)),
    row("CTCGreedyDecoder", _greedy, _SEQUENCES),
    _suppression("NonMaxSuppression"),
    _suppression("NonMaxSuppressionV2"),
    _suppression("NonMaxSuppressionV3", score_threshold=0.25),
    _suppression("NonMaxSuppressionV4", score_threshold=0.25, pad_to_max_output_size=True),
    _suppression("NonMaxSuppressionV5", score_threshold=0.25, soft_nms_sigma=0.0),
    _suppression("NonMaxSuppressionV5", score_threshold=0.25, soft_nms_sigma=0.5),
    row("CombinedNonMaxSuppression", _combined, _detections()),
    row("AudioSpectrogram", lambda x: raw.AudioSpectrogram(input=x, window_size=30, stride=16), _RECORDINGS),
    row("Mfcc", _mfcc, _RECORDINGS, tolerance=3e-4),
    row("RFFT", lambda x: _parts(tf.signal.rfft(x)), _SIGNALS),
    row("RFFT/padded", lambda x: _parts(tf.signal.rfft(x, [20])) + _parts(tf.signal.rfft(x, [8])), _SIGNALS),
    row("ComplexAbs", lambda x: tf.abs(tf.signal.rfft(x)), _SIGNALS),
    row("IRFFT", lambda x: tf.signal.irfft(_complex(x)[:, :9]), _SIGNALS),
    row("FFT", lambda x: _parts(tf.signal.fft(_complex(x))), _SIGNALS),
    row("IFFT", lambda x: _parts(tf.signal.ifft(_complex(x))), _SIGNALS),
    *(
        row(name, lambda x, name=name: _parts(getattr(raw, name)(input=_complex(x))), _PLANES)
        for name in ("FFT2D", "IFFT2D")
    ),
    row("RFFT2D", lambda x: _parts(tf.signal.rfft2d(x)), _PLANES),
    row("IRFFT2D", lambda x: tf.signal.irfft2d(_complex(x)[..., :5]), _PLANES),
    row("Complex", lambda x: _parts(_complex(x) * _complex(-x)), _SIGNALS),
    row("Real", lambda x: tf.math.real(_complex(x)) * 2, _SIGNALS),
    row("Imag", lambda x: tf.math.imag(_complex(x)), _SIGNALS),
    row("Conj", lambda x: _parts(tf.math.conj(_complex(x))), _SIGNALS),
    row("Angle", lambda x: tf.math.angle(_complex(x)), _SIGNALS),
]
ROWS = [replace(item, any_empty="Conv" in item.op or "BlockLSTM" in item.op) for item in _ROWS]
