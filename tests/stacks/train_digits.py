"""Runs in TensorFlow 2.15: trains on digits.npz, puts the model in the stage Production, and keeps its answers."""

import mlflow
import numpy as np
import tensorflow as tf

data = np.load("digits.npz")
layers = tf.keras.layers
tf.keras.utils.set_random_seed(0)
image = layers.Input((8, 8, 1), name="image")
features = layers.Flatten()(layers.ReLU()(layers.BatchNormalization(momentum=0.8)(layers.Conv2D(8, 3)(image))))
model = tf.keras.Model(image, layers.Dense(10, activation="softmax", name="digit")(features))
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(data["images"][:1500], data["labels"][:1500], epochs=8, verbose=0)
answers = model(data["images"][1500:]).numpy()
np.savez("answers.npz", image=data["images"][1500:], expected=answers)
with mlflow.start_run():
    mlflow.log_metric("accuracy", float(np.mean(answers.argmax(1) == data["labels"][1500:])))
    mlflow.tensorflow.log_model(model, "model", registered_model_name="digits", pip_requirements=["tensorflow==2.15.1"])
mlflow.MlflowClient().transition_model_version_stage("digits", "1", "Production")
